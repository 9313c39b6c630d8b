"""Values as people write them. Each reader gives the one right answer, or raises RecordError."""
