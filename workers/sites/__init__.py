"""The site side of a run: feeds of minibatches, and the loop that trains on them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
