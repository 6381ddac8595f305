"""Training runs: what they are made of, and running them on Dask or on the simulator."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
