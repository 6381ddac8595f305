"""Runs: starting, coordinating, simulating and reporting them."""
