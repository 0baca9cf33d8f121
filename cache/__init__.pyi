from .build import build_cache as build_cache
from .contents import Cache as Cache
from .file import open_cache as open_cache
from .source import cache_info as cache_info
