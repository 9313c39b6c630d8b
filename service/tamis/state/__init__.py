"""What a task keeps between batches: key-value stores, timers and watermarks."""
