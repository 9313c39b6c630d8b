"""Calling users' functions: signatures, arguments, timeouts and retries."""
