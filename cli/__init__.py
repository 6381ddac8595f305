"""The ``driftsync`` command."""
