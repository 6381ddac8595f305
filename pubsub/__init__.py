"""Named topics on a Dask cluster."""
