"""How a join finds the rows for a batch's keys."""
