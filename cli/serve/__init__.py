"""``driftsync serve``: a run's model over HTTP."""
