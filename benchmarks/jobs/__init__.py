"""The benchmarks. Each takes the lab and gives a table."""
