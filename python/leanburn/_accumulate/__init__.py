"""`Run.accumulate`: a step of any PyTorch model in parts, at the user's own request."""
