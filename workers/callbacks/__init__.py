"""Callbacks that make a site of another library's training loop. Each needs only its library."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
