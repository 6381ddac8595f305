"""Training on files: planning the sites, and the run directory."""
