"""The process table."""

import subprocess


def processes():
    """The parent of each that has not ended."""
    table = subprocess.run(
        ["ps", "-Ao", "pid=,ppid=,stat="], capture_output=True, text=True, check=True
    ).stdout
    return {
        int(pid): int(parent) for pid, parent, state in map(str.split, table.splitlines()) if state[0] != "Z"
    }


def function_hosts(worker):
    """The children of the worker with this pid, whose functions must start no process of their own."""
    return {pid for pid, parent in processes().items() if parent == worker}
