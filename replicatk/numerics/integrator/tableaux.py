"""The coefficients of the methods."""

import functools

import numpy as np
import scipy.integrate
import scipy.linalg
from numpy.polynomial import Polynomial, legendre
from scipy.special import roots_jacobi

from replicatk.numerics.integrator.run import Tableau

# Below this tolerance the pair of order 8 takes fewer evaluations than that of order 5.
_HIGH_ORDER_BELOW = 1e-7
_RADAU_NODES = 5
# The collocation polynomial errs by at most about this much times h times its defect at the start of the step.
_RADAU_ERROR = 0.05


def explicit_pair(tolerance: float) -> Tableau:
    return dormand_prince_5() if tolerance >= _HIGH_ORDER_BELOW else dormand_prince_8()


@functools.cache
def dormand_prince_5() -> Tableau:
    """With Shampine's interpolation of order 4. SciPy supplies the numbers."""
    source = scipy.integrate.RK45
    matrix = np.zeros((7, 7))
    matrix[:6, :5], matrix[6, :6] = source.A, source.B
    return _tableau(
        np.append(source.C, 1), 6, matrix=matrix, errors=[source.E], dense=source.P.T, order=5, stability=3.2
    )


@functools.cache
def dormand_prince_8() -> Tableau:
    """Hairer's DOP853, whose interpolation of order 7 takes three more stages. SciPy supplies the numbers."""
    source = scipy.integrate.DOP853
    matrix = np.zeros((16, 16))
    matrix[:12, :12], matrix[12, :12], matrix[13:] = source.A, source.B, source.A_EXTRA
    first, step, last = np.eye(16)[0], matrix[12], np.eye(16)[12]
    # The interpolant is θ(F₀ + (1 − θ)(F₁ + θ(F₂ + (1 − θ)(F₃ + …)))).
    terms, factor, dense = [step, first - step, 2 * step - first - last, *source.D], Polynomial([1]), np.zeros((7, 16))
    for number, term in enumerate(terms):
        factor *= Polynomial([1, -1] if number % 2 else [0, 1])
        dense[: number + 1] += np.outer(factor.coef[1:].astype(float), term)
    nodes = np.concatenate([source.C, [1], source.C_EXTRA])
    return _tableau(nodes, 12, matrix=matrix, errors=[source.E5, source.E3], dense=dense, order=8, stability=5.8)


@functools.cache
def radau() -> Tableau:
    """Radau IIA of order 9. Its matrix is [0 | A | L], where L weighs the changes that a sweep has made so far.

    L is the lower factor of A = LU with a unit diagonal in U. Five sweeps then clear an infinitely stiff mode exactly
    (van der Houwen and de Swart, 1997).
    """
    nodes = np.append((roots_jacobi(_RADAU_NODES - 1, 1, 0)[0] + 1) / 2, 1.0)
    powers = np.arange(1, _RADAU_NODES + 1)
    lagrange = np.linalg.inv(np.vander(nodes, increasing=True))
    series = np.linalg.inv(legendre.legvander(2 * nodes - 1, _RADAU_NODES - 1))
    integrals = legendre.legval(2 * nodes - 1, legendre.legint(series, lbnd=-1, scl=0.5)).T
    lower = integrals.copy()
    for k in range(_RADAU_NODES):
        lower[:, k + 1 :] -= np.outer(lower[:, k], lower[k, k + 1 :] / lower[k, k])

    def after_start(block: np.ndarray) -> np.ndarray:
        return np.pad(block, [(0, 0), (1, 0)])

    return _tableau(
        np.append(0.0, nodes),
        _RADAU_NODES,
        matrix=np.pad(np.hstack([integrals, np.tril(lower)]), [(1, 0), (1, 0)]),
        errors=[_RADAU_ERROR * np.append(1, -lagrange[0])],
        dense=after_start(lagrange / powers[:, None]),
        legendre=after_start(series),
        order=_RADAU_NODES + 1,
        stability=3.0,  # of the sweeps without a Jacobian
    )


@functools.cache
def trapezoid() -> Tableau:
    return _tableau(np.array([0.0, 1.0]), 1, legendre=[[0.5, 0.5], [-0.5, 0.5]])


@functools.cache
def lookout() -> Tableau:
    """No node is a round share, which a period could divide."""
    return _tableau(np.array([0, 0.191, 0.382, 0.618, 0.809, 1]), 5)


def _tableau(nodes: np.ndarray, last: int, order: float = 0, stability: float = 0, **tables: object) -> Tableau:
    """The cubic of `bezier` takes the values at both ends, and fits the others by least squares."""
    theta = nodes[: last + 1, None]
    inner = np.hstack([3 * theta * (1 - theta) ** 2, 3 * theta**2 * (1 - theta)])
    ends = np.zeros((last + 1, last + 1))
    ends[:, :1], ends[:, -1:] = (1 - theta) ** 3, theta**3
    tables = dict.fromkeys(("matrix", "errors", "dense", "legendre"), np.empty((0, 0))) | tables
    tables |= {"nodes": nodes, "bezier": scipy.linalg.pinv(inner) @ (np.eye(last + 1) - ends)}
    arrays = {name: np.ascontiguousarray(table, dtype=float) for name, table in tables.items()}
    return Tableau(last=last, order=float(order), stability=float(stability), **arrays)
