"""The site side of a run: feeds of minibatches, and the loop that trains on them."""
