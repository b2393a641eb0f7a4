"""Computes a PyTorch step in other parts than the user's batches, where that is shown to give the same update."""
