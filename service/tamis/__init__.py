"""Stream processing for Kafka with plain Python functions."""
