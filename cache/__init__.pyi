from .build import build_cache as build_cache
from .contents import Cache as Cache
from .export import export_features as export_features
from .export import export_model as export_model
from .export import export_peft as export_peft
from .file import open_cache as open_cache
from .info import cache_info as cache_info
