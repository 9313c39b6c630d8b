"""A service as an immutable graph, and the planner that makes it. Nothing here does I/O."""
