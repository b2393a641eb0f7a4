"""Follows the trainers of other libraries, with one file for the private names of each."""
