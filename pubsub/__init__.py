"""Named topics on a Dask cluster: `Pub` puts messages on a topic, and each `Sub` gets them."""

import lazy_loader

from ..common import loaded  # noqa: F401
from . import config as config  # registers the defaults with Dask

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
