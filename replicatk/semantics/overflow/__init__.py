"""Expressions rewritten so that no exponential overflows or underflows on the way to a value that is in range.

`ranges.py` tells which parts are at risk, `rewriting.py` carries them as mantissa × exp(exponent), and `nodes.py` has
the few nodes that the result needs.
"""
