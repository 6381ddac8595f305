"""Gymnasium wrappers that run on the hosts, so that only finished observations travel."""
