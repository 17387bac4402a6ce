"""Dynamical mean-field theory, from one rule: a product with large disorder is a Gaussian source plus a memory.

`derivation` names those products, which turns a system into a `Process`. It has `condensation` set the condensed
patterns apart, `pattern_sums` take their sums apart, and `scaling` find what is left of the others. `rule` gives the
source and the memory of each product. `closure` finds out whether second moments suffice, and `sphere` whether C and R
alone do. `tangent` adds what a sampled response needs, and `theory` prints it all.
"""
