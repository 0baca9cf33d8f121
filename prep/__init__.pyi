from .job import prepare as prepare
from .reading import Dataset as Dataset
from .reading import stream as stream
