"""Two kinds of topics behind one contract."""
