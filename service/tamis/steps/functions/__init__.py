"""Calling users' Python functions."""
