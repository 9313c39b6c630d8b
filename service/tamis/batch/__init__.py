"""Record batches as columns, and how a step ends one early."""
