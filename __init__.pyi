from . import cache as cache
from . import dataset as dataset
from . import eval as eval
from . import model as model
from . import prep as prep
from . import search as search
from . import train as train
from .common.errors import UserError as UserError
