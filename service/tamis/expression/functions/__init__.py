"""The language's functions, one module for each subject. Importing a module declares its functions."""

from tamis.expression.functions import arrays, general, network, numbers, objects, patterns, text, times
from tamis.expression.functions.declaration import FUNCTIONS, Function, Loop

SUBJECTS = (general, text, patterns, numbers, times, arrays, objects, network)
"""In the order of the docs, where each module's docstring is a heading."""

__all__ = ["FUNCTIONS", "SUBJECTS", "Function", "Loop"]
