"""Replicas with matrix overlaps: several vectors and species, real spins, and teachers.

`theory` has the pieces of the free energy, and `members` the exponent of one site or pattern in its fewest variables.
`ansatz` prints them.
"""
