"""The test driver, which runs a service with no broker."""
