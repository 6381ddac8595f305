"""Training policies: runs, their directories, and the policies that come of them."""
