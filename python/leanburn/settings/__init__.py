"""What may change within a run without changing the model, with one module for each setting. It is private."""
