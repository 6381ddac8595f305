"""What the Dask driver and the simulator share: settings, plans, checkpoints and reports."""
