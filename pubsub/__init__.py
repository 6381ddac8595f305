"""Named topics on a Dask cluster: `Pub` puts messages on a topic, and each `Sub` gets them."""

from typing import TYPE_CHECKING, Any

from . import config as config  # registers the defaults with Dask

if TYPE_CHECKING:
    from .ends import Pub, Sub

__all__ = ["Pub", "Sub"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import ends

    return getattr(ends, name)
