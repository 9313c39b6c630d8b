"""The function host as a process of its own.

A function that holds the GIL, or kills its process, then stops neither the worker's heartbeats, commits and probes
nor its state. Only this process imports the user's modules.
"""
