from .ablations import ablate as ablate
from .job import train as train
from .job import train_situations as train_situations
