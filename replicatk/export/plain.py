"""`rk.to_sympy`: derived equations in SymPy's own classes."""

import itertools
from collections.abc import Callable, Sequence

import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.export.plain_motion import of_motion
from replicatk.language.formulas import signs
from replicatk.language.formulas.sheet import Row, Sheet
from replicatk.language.functions import Grouped
from replicatk.language.measures import Variable
from replicatk.language.nodes import Leaf
from replicatk.language.printing import Printable
from replicatk.language.symbols import Declared
from replicatk.replica.display import Formulas
from replicatk.replica.substitution import Ansatz
from replicatk.semantics.equations import Equations
from replicatk.semantics.misplaced import misplaced


def to_sympy(theory: Printable | sp.Expr) -> list[sp.Eq] | sp.Expr:
    """Derived equations that hold only SymPy's own classes, to be used where replicatk is not.

    Averages become `Integral` and explicit sums, and the place of a minimum becomes `argmin(Lambda(u, energy))`. Order
    parameters become real symbols of the same names. In a motion they are functions of their indices and of `rk.t`.

    Parameters
    ----------
    theory : ansatz, equations or expression
        An ansatz, its `.equations` or one of its expressions. Or the equations of a motion: a closed hierarchy,
        a Lanczos closure or a mean-field theory.

    Returns
    -------
    list of sympy.Eq, or an expression
        For an ansatz, the first equation is that of f.

    Examples
    --------
    >>> import replicatk as rk
    >>> s = rk.Spins("s")
    >>> magnet = rk.replicate(rk.Hamiltonian(-s.sum() ** 2 / (2 * rk.N))).ansatz()
    >>> rk.to_sympy(magnet)
    [Eq(f, M**2/2 - T*log(2*cosh(M/T))), Eq(M, tanh(M/T))]
    """
    if isinstance(theory, sp.Expr):
        return _of_statics([(sp.S.Zero, theory)])[0].rhs
    if isinstance(theory, Ansatz):
        return _of_statics(theory.explicit())
    if isinstance(theory, Formulas):
        return _of_statics(list(theory.items()) if theory.owner is None else theory.owner.explicit()[1:])
    equations = getattr(theory, "equations", None) if hasattr(theory, "model") else theory
    if not isinstance(equations, Equations):
        raise misplaced(theory, "`rk.to_sympy`", "an ansatz, an expression or the derived equations of a motion")
    return of_motion(equations)


def _of_statics(rows: Sequence[Row]) -> list[sp.Eq]:
    sheet = Sheet(rows)
    found = sp.Tuple(*(sp.Tuple(*(_plain(sheet.in_full(side)) for side in row)) for row in sheet.rows))
    names = {x: sp.Symbol(x.name, real=True) for x in found.atoms(Declared)}
    return [sp.Eq(left, right, evaluate=False) for left, right in found.xreplace(names)]


def _plain(expr: sp.Basic) -> sp.Basic:
    if isinstance(expr, Grouped):
        return _plain(expr.args[0])
    if isinstance(expr, signs.Tail):
        return sp.erfc(_plain(expr.args[0]) / sp.sqrt(2)) / 2
    if isinstance(expr, signs.Density):
        return _density(_plain(expr.args[0]))
    if isinstance(expr, signs.Over):
        return _over(expr)
    if isinstance(expr, signs.Sign):
        raise InvalidInput("these averages are defined by the ansatz that they belong to. Pass the whole ansatz.")
    if isinstance(expr, Leaf):
        raise UnsupportedModel(f"SymPy has nothing like `{expr}`. Pass an ansatz, or one of its expressions.")
    return expr.func(*map(_plain, expr.args)) if expr.args else expr


def _density(x: sp.Expr) -> sp.Expr:
    return sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi)


def _over(node: signs.Over) -> sp.Expr:
    body, variables = _plain(node.body), node.variables
    if isinstance(node, signs.LowestPlace):
        return sp.Function("argmin", real=True)(sp.Lambda(variables, body))
    if not isinstance(node, signs.Tilted):
        return _mean(body, variables)
    psi = _plain(node.psi)
    if not node.tilt.is_infinite:
        weight = signs.weight(psi, _plain(node.tilt))
    else:
        best = _extremum(sp.Max if node.tilt > 0 else sp.Min, psi, variables)
        if isinstance(node, signs.TiltedLog):
            return best
        weight = sp.Piecewise((1, psi >= best if node.tilt > 0 else psi <= best), (0, True))
    return _mean(body * weight, variables) / _mean(weight, variables)


def _mean(integrand: sp.Expr, variables: Sequence[Variable]) -> sp.Expr:
    for x in reversed(variables):
        if isinstance(x, signs.Listed):
            integrand = sp.Add(*(weight * integrand.xreplace({x: value}) for value, weight in x.outcomes))
        else:
            law = _density(x) if isinstance(x, signs.UnitGaussian) else 1
            integrand = sp.Integral(law * integrand, (x, -sp.oo, sp.oo))
    return integrand


def _extremum(best: Callable[..., sp.Expr], psi: sp.Expr, variables: Sequence[signs.Listed]) -> sp.Expr:
    choices = itertools.product(*([(x, value) for value, _ in x.outcomes] for x in variables))
    return best(*(psi.xreplace(dict(choice)) for choice in choices))
