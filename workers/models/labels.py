"""The classes of a classifier, which all sites must agree on before they see any data."""

from __future__ import annotations

from typing import Any

import numpy as np

from .batches import format_classes


def all_classes(estimator: Any, given: Any) -> np.ndarray:
    name = type(estimator).__name__
    known: Any = getattr(estimator, "classes_", None)
    if given is None and known is None:
        raise ValueError(f"{name} needs classes=, the list of every label that the data may hold")
    try:
        classes = np.unique(known if given is None else list(given))
    except TypeError as error:
        raise ValueError(f"classes must be a list of labels of one type: {error}") from None
    if known is not None:
        if not set(classes.tolist()) <= set(known.tolist()):
            raise ValueError(
                f"{name} was fitted on the classes {format_classes(known)}, "
                f"got {format_classes(classes)}"
            )
        return known.copy()
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError(f"classes can't hold NaN or infinity, got {format_classes(classes)}")
    if len(classes) < 2:
        count = "one class" if len(classes) else "none"
        raise ValueError(
            f"{name} needs at least two classes, got {count}: {format_classes(classes)}"
        )
    return classes
