from .ablations import ablate as ablate
from .job import train as train
