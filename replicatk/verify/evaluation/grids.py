"""The nodes of quadratures, and the grids that integrals inside each other make of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from replicatk.errors import TooLarge
from replicatk.language.symbols import MatrixSymbol, VectorSymbol

if TYPE_CHECKING:
    from replicatk.verify.evaluation.explicit import Explicit

# The nodes in each panel: in the rule that is used, and in the one beside it.
NODES, FEWER = 14, 11
# One array on such a grid takes 160 MB, and an integrand keeps several.
MAX_POINTS = 2 * 10**7
# These settings travel among the values. With HERMITE, a smooth Gaussian average gets that many nodes in all.
ORDER, HERMITE, DEPTH = "nodes of a panel", "nodes of a smooth average", "axes of the grid"


@functools.cache
def legendre(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights on [0, 1]."""
    points, weights = np.polynomial.legendre.leggauss(nodes)
    return (points + 1) / 2, weights / 2


def hermite(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Hermite points and weights for a unit Gaussian."""
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    return points, weights / weights.sum()


def panels(ends: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre points and weights between successive `ends`, all along the first axis."""
    points, weights = (x.reshape(1, -1, *[1] * (ends.ndim - 1)) for x in legendre(nodes))
    widths = np.diff(ends, axis=0)[:, None]
    flat = (-1, *ends.shape[1:])
    return (ends[:-1, None] + widths * points).reshape(flat), (widths * weights).reshape(flat)


def inside(explicit: Explicit, node: sp.Basic, variables: dict[sp.Symbol, np.ndarray], weights: np.ndarray) -> Explicit:
    """The evaluator on a grid with one more axis, of which `node` uses only those that it depends on."""
    shapes = (
        np.shape(explicit.values.get(symbol, 0))
        for symbol in node.free_symbols
        if not isinstance(symbol, VectorSymbol | MatrixSymbol)
    )
    if len(weights) * math.prod(np.broadcast_shapes(*shapes)) > MAX_POINTS:
        raise TooLarge(f"integrals inside each other need over {MAX_POINTS} points here, which is the limit.")
    return explicit.changed({**variables, DEPTH: explicit.values.get(DEPTH, 0) + 1})


def across(explicit: Explicit, rows: Iterable[ArrayLike]) -> np.ndarray:
    """Numbers or arrays, stacked along a new axis in front of those of the grid."""
    depth = explicit.values.get(DEPTH, 0)
    return np.stack(np.broadcast_arrays(*rows, np.zeros([1] * depth))[:-1])
