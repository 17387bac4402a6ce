"""Factoring that sees through 1/T and √α."""

import sympy as sp


def factored(expr: sp.Expr) -> sp.Expr:
    """SymPy takes α and √α for unrelated, so it misses the factors that Landau coefficients share."""
    bases = {power.base for power in expr.atoms(sp.Pow) if power.base.is_Symbol and (2 * power.exp).is_odd}
    roots = {base: sp.Dummy(positive=True) for base in bases}
    rational = sp.factor(sp.together(expr.xreplace({base: root**2 for base, root in roots.items()})))
    return rational.xreplace({root: sp.sqrt(base) for base, root in roots.items()})
