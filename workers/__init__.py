"""What runs inside worker futures."""

import lazy_loader

from ..common import loaded  # noqa: F401
from ..common.moved import keep_old_paths

keep_old_paths()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
