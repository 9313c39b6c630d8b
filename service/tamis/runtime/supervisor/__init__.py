"""Supervisors: they start the service runners, in this process or in worker processes."""
