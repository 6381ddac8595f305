"""A user's own PyTorch loop, as a site."""
