"""Where dead letters go, and how they are stored there."""
