from .ablations import ablate as ablate
from .experiments import experiment as experiment
from .job import train as train
from .recipe import Method as Method
from .recipe import Recipe as Recipe
from .recipe import Setup as Setup
from .recipes.shortcuts import train_situations as train_situations
