"""From YAML or code to one validated model."""
