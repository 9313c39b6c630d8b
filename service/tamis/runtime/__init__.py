"""The runtime: polls sources, runs batches through tasks, and commits the results."""
