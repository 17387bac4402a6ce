"""Formulas as graphs of elementary operations and averages, which the compiled `machine` evaluates.

`graph` builds them, `averages` adds the integrals, `calculus` differentiates, and `program` lists the instructions.
`polynomials` and `pieces` do Gaussian integrals in closed form, `laws` picks the method for one variable, `maxima` has
its limit of no temperature, and `correlated` makes Gaussian variables independent.
"""
