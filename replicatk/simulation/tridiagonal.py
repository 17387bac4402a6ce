"""When a tridiagonal matrix may stand in for a dense one."""

import functools
from collections.abc import Collection

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language import algebra
from replicatk.language.nodes import Sitewise
from replicatk.language.symbols import MatrixSymbol, RandomSymbol, TensorSymbol
from replicatk.semantics.plan import Plan
from replicatk.semantics.run import PreparedRun


def is_tridiagonal(run: PreparedRun, matrix: str, contracted: Collection[str] = ()) -> bool:
    """The `contracted` vectors are recorded only to take their inner products."""
    if matrix not in ("auto", "dense", "tridiagonal"):
        raise InvalidInput(f"`matrix` must be 'auto', 'dense' or 'tridiagonal', not {matrix!r}.")
    obstacle = _obstacle_to_rotation(run.plan, tuple(run.arrays), frozenset(contracted))
    if matrix == "tridiagonal" and obstacle:
        raise InvalidInput(f"a tridiagonal matrix would change this run, because {obstacle}. Use matrix='dense'.")
    return matrix != "dense" and not obstacle


@functools.lru_cache(maxsize=64)
def _obstacle_to_rotation(plan: Plan, supplied: tuple[sp.Symbol, ...], contracted: frozenset[str]) -> str | None:
    """Why the run would notice a rotation of all its vectors, or None if it would not.

    The rotation that makes an antisymmetric Gaussian matrix tridiagonal leaves Gaussian vectors Gaussian. So the
    exchange is exact in law at any N, as long as nothing singles out the sites.
    """
    matrices = [symbol for symbol in plan.disorder if isinstance(symbol, MatrixSymbol)]
    if plan.system.update:
        return "its spins are discrete"
    if len(matrices) != 1:
        return f"it has {len(matrices)} matrices, not one"
    recorded = {name: observable.expr for name, observable in plan.observables.items() if observable.is_vector}
    vectors = [*plan.system.states.values(), *plan.start.values(), *recorded.values()]
    sitewise: list[sp.Basic] = [
        term.base for v in vectors for term in algebra.terms(v) if isinstance(term.base, Sitewise)
    ]
    sitewise += [node for expr in plan.expressions for node in expr.atoms(Sitewise)]
    reasons = [
        *(f"`{m}` is symmetric, and its zero diagonal singles out the sites" for m in matrices if m.symmetry == 1),
        *(f"`{m}` is not antisymmetric" for m in matrices if m.symmetry != -1),
        *(f"the entries of `{k}` single out the sites" for k in plan.disorder if isinstance(k, TensorSymbol)),
        *(f"`{v}` is not Gaussian" for v in plan.disorder if isinstance(v, RandomSymbol) and v.values),
        *(f"`{symbol}` is supplied as an array" for symbol in supplied),
        *(f"`{base}` is defined site by site" for base in sitewise),
        *(f"'{name}' records the sites" for name in recorded if name not in contracted),
    ]
    return next(iter(reasons), None)
