"""Dask clusters: finding, starting and checking one, and keeping long-lived tasks going on it."""

from ..common import loaded  # noqa: F401
