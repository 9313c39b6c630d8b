"""Topic administration behind the CLI: produce, consume, offsets, dead letters and clean-up."""
