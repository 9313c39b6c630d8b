"""Tools that say why a record did or did not come out."""
