"""Episodes played on the hosts."""
