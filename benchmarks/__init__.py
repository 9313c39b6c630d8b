"""tamis beside its peers, on real Kafka. Run `python -m benchmarks --help`."""
