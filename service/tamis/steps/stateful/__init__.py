"""What the steps that keep state share."""
