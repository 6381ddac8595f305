"""Dask clusters: finding, starting and checking one, and keeping long-lived tasks going on it."""
