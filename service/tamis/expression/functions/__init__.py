"""The language's functions, one module for each subject. Importing a module declares its functions."""

from tamis.expression.functions import arrays, general, network, numbers, objects, patterns, text, times
from tamis.expression.functions.declaration import FUNCTIONS, Function, Loop

SUBJECTS = (general, text, patterns, numbers, times, arrays, objects, network)

__all__ = ["FUNCTIONS", "SUBJECTS", "Function", "Loop"]
