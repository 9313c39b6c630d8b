"""File runs: the services that read files and queries, and end."""
