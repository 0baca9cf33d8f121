from .job import train as train
