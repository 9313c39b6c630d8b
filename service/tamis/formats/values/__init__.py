"""Parsers for human-written values. Each raises RecordError for ambiguous input instead of guessing."""
