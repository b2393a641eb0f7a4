"""Tunes what happens inside one call of a known network. The loop, the head and the loss run as written."""
