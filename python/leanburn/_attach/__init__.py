"""Finds the steps, the pauses and the networks of a script that tells leanburn nothing."""
