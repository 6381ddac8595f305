"""What several subjects need: errors, settings, storage and signals. It imports no other folder."""
