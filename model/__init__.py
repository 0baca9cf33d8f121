"""The adapted CLIP, its scores and losses, and the files that store it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
