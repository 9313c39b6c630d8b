"""The steps that call users' functions."""
