from .dataset import Dataset as Dataset
from .job import prepare as prepare
from .loader import stream as stream
