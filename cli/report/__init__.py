"""``driftsync report``: a run directory as one HTML file."""
