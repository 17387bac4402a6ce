"""The numerical methods of the hot path, written by the rules of `portable.py` and compiled once for all models.

A model is a list of instructions, as `layout` describes, so nothing is compiled for it. `evaluation` runs those. Its
averages go to `sums`, `panels`, `extrema` and `recursion`, which call it back by address for their integrands. `newton`
finds roots. For many digits the same source runs in Python, with the `words` of mpmath.
"""
