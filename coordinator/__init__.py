"""Training models and stepping environments across the workers of a Dask cluster."""

import lazy_loader

from ..common.moved import keep_old_paths

keep_old_paths()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
