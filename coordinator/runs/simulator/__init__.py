"""The protocol in one process, on a seeded clock."""
