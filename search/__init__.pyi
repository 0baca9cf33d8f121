from .indexing import index_folder as index_folder
from .library import Hit as Hit
from .library import Library as Library
from .library import open_library as open_library
