"""The protocol on a Dask cluster."""
