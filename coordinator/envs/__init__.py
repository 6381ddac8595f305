"""Gymnasium environments on a Dask cluster."""
