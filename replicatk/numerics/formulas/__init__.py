"""Formulas as graphs of elementary operations and averages, which the compiled `machine` evaluates.

`graph` builds them, `averages` adds the integrals, `calculus` differentiates, and `program` lists the instructions.
"""
