from .frames import grounding as grounding
from .gallery import Gallery as Gallery
from .videos import retrieval as retrieval
