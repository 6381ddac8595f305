"""Watching a model as it learns: test-then-train scores, and alarms for concept drift."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
