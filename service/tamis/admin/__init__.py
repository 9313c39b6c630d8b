"""Working with topics by hand: what the commands beside `run` do."""
