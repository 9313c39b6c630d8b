"""CSV, JSON, JSON Lines and lines, in and out."""
