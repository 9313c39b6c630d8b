"""Between a record's bytes and its value."""
