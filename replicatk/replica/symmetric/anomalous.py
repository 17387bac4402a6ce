"""The modes in which one replica differs from the others: δm_a = θ_a and δQ_ab = θ_a + θ_b, with Σθ = 0.

At n = 0 they coincide with the longitudinal ones. At other n they are the only test of whether a solution is a
minimum of the spins' own free energy, for the disorder that the tilt has chosen.
"""

from collections.abc import Sequence

import sympy as sp

from replicatk.language.measures import Variable, derivative
from replicatk.language.symbols import n
from replicatk.replica.traces import Trace


def _response(trace: Trace, covariances: sp.Matrix, mean: sp.Expr, shares: Sequence[sp.Expr]) -> sp.Matrix:
    """How the averages of some functions g, and then the overlap, answer to their conjugates.

    `covariances` are the thermal ones of those functions and, last, of the spin, whose thermal average is `mean`.
    """
    with_spin, variance = covariances[:-1, -1], covariances[-1, -1]
    own = covariances[:-1, :-1].row_join((n - 2) * mean * with_spin)
    overlap = (mean * with_spin.T).row_join(sp.Matrix([variance**2 + (n - 2) * variance * mean**2]))
    return own.col_join(overlap).applyfunc(trace.mean) * sp.diag(*shares, 1)


def site_response(trace: Trace, functions: Sequence[sp.Expr], spin: Variable, shares: Sequence[sp.Expr]) -> sp.Matrix:
    sources = [sp.Dummy(real=True) for _ in range(len(functions) + 1)]
    psi = trace.with_source(sp.Add(*(source * g for source, g in zip(sources, [*functions, spin], strict=True))))
    off = dict.fromkeys(sources, sp.S.Zero)
    covariances = sp.Matrix([[derivative(derivative(psi, u), v).xreplace(off) for u in sources] for v in sources])
    return _response(trace, covariances, derivative(psi, sources[-1]).xreplace(off), shares)


def pattern_response(trace: Trace, has_diagonal: bool) -> sp.Matrix:
    """The same with ∂/∂u in the place of the spin: how a pattern's share of Q̂_aa and Q̂_ab answers to Q."""

    def slope(expr: sp.Expr) -> sp.Expr:
        return derivative(expr, trace.field)

    mean = slope(trace.psi)
    if not has_diagonal:
        return _response(trace, sp.Matrix([slope(mean)]), mean, [])
    mixed = slope(slope(mean) + mean**2)
    covariances = sp.Matrix([[slope(mixed) + 2 * mean * mixed, mixed], [mixed, slope(mean)]])
    return _response(trace, covariances, mean, [sp.S.Half])
