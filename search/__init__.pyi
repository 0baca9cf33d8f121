from .hits import Hit as Hit
from .indexing import index_folder as index_folder
from .library import Library as Library
from .library import open_library as open_library
from .upkeep import forget as forget
from .upkeep import library_info as library_info
