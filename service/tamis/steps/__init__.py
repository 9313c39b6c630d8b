"""The operators, one module each. `registry` finds them."""
