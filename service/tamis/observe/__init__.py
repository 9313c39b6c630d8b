"""Watching a service: counters, status, samples for the live page, and a file run's report."""
