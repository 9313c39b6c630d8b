"""Plans a service, runs batches through it and drives workers."""
