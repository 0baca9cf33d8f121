from .folder import Dataset as Dataset
from .loader import stream as stream
from .pipeline import web_dataset as web_dataset
