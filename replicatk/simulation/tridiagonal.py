"""When a tridiagonal matrix may stand in for a dense one."""

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language import algebra
from replicatk.language.nodes import Sitewise
from replicatk.language.symbols import MatrixSymbol, RandomSymbol
from replicatk.semantics.run import Run


def is_tridiagonal(run: Run, matrix: str) -> bool:
    if matrix not in ("auto", "dense", "tridiagonal"):
        raise InvalidInput(f"`matrix` must be 'auto', 'dense' or 'tridiagonal', not {matrix!r}.")
    obstacle = _obstacle_to_rotation(run)
    if matrix == "tridiagonal" and obstacle:
        raise InvalidInput(f"a tridiagonal matrix would change this run, because {obstacle}. Use matrix='dense'.")
    return matrix != "dense" and not obstacle


def _obstacle_to_rotation(run: Run) -> str | None:
    """Why the run would notice a rotation of all its vectors, or None if it would not.

    The rotation that makes an antisymmetric Gaussian matrix tridiagonal leaves Gaussian vectors Gaussian. So the
    exchange is exact in law at any N, as long as nothing singles out the sites.
    """
    matrices = [symbol for symbol in run.disorder if isinstance(symbol, MatrixSymbol)]
    vectors = [*run.system.states.values(), *run.start.values()]
    sitewise: list[sp.Basic] = [
        term.base for v in vectors for term in algebra.terms(v) if isinstance(term.base, Sitewise)
    ]
    sitewise += [node for expr in run.expressions for node in expr.atoms(Sitewise)]
    reasons = [
        *["its spins are discrete"] * bool(run.system.update),
        *[f"it has {len(matrices)} matrices, not one"] * (len(matrices) != 1),
        *(f"`{m}` is symmetric, and its zero diagonal singles out the sites" for m in matrices if m.sign > 0),
        *(f"`{v}` is not Gaussian" for v in run.disorder if isinstance(v, RandomSymbol) and v.values),
        *(f"`{symbol}` is supplied as an array" for symbol in run.arrays),
        *(f"`{base}` is defined site by site" for base in sitewise),
        *(f"'{name}' records the sites" for name, observable in run.observables.items() if observable.is_vector),
    ]
    return next(iter(reasons), None)
