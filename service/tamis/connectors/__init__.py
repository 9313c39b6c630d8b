"""Files and SQL databases."""
