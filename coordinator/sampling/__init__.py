"""Episodes, unrolls and demonstrations from a fleet."""
