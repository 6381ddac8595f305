from .ends import Pub as Pub
from .ends import Sub as Sub
