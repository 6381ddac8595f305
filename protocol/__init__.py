"""The rules of a round, with no clock, thread, socket or global randomness."""
