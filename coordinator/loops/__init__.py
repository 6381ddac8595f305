"""Runs whose sites each execute a user's own PyTorch loop."""
