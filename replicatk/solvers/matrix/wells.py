"""The wells of the energy E in the site averages, where it is steep or they lie far out.

State evolution overshoots in a steep well, and no even spread of starts is sure to meet a narrow one. But E alone is
cheap. The rest of f is stood in for by a parabola, and the minima of their sum are starts for Newton's method.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.language import words
from replicatk.language.measures import derivative
from replicatk.language.nodes import Inner
from replicatk.numerics.points import spread_evenly
from replicatk.semantics.channels import OrderSymbol, SiteAverage, entries_in
from replicatk.semantics.hamiltonian import Hamiltonian

# The places at which E is looked at. They are even up to one natural size, and then logarithmic up to so many.
_PLACES, _FARTHEST = 2048, 300
# The curvatures of the parabola, in units of 1/χ. With the last the wells are those of E itself.
_CURVATURES = (1.0, 0.1, 1e-6)
# The descents for each curvature, their steps, and the most wells that are kept of them all.
_DESCENTS, _STEPS, _MOST_WELLS = 24, 36, 12
# Most wells lie close in, so two places in three are drawn in to this share of their logarithmic distance.
_INNER = 0.3
# A descent starts with this stride, which grows after a move and shrinks if no move leads down.
_FIRST_STRIDE, _LONGER, _SHORTER = 0.05, 1.5, 0.3
# A descent that ends beyond this share of the way out has run into the edge, and found no well.
_AT_THE_EDGE = 0.99
# Descents that end in the same cell, with so many cells to a natural size, have found one well.
_CELLS = 20


class Norm(SiteAverage):
    """An entry of q_diag, as an unknown of its own."""


def with_free_norms(h: Hamiltonian) -> Hamiltonian:
    """Where E is not linear in the norm of real spins, that becomes a site average.

    Its conjugate then stays where a start puts it, while the overlaps are still far from adding up to it.
    """
    species, replaced = [], {}
    for channel in h.species:
        norms = []
        for (k, first), (j, second) in itertools.combinations_with_replacement(enumerate(channel.vectors), 2):
            symbol, function = channel.self_overlaps[k, j], first.function * second.function
            is_real = any(x.is_spin and not x.values and not x.is_spherical for x in entries_in(function))
            if is_real and symbol.is_Symbol and derivative(h.site_energy, symbol).has(OrderSymbol):
                replaced[symbol] = own = OrderSymbol(f"norm {symbol.name}")
                norms.append(Norm(own, Inner(first.base, words.EMPTY, second.base), function, own.name))
        species.append(replace(channel, averages=(*channel.averages, *norms)))
    return h.changed(species=tuple(species), site_energy=h.site_energy.xreplace(replaced)) if replaced else h


class EnergyWells:
    """`curved` are those of the `arguments` in which E is not linear."""

    def __init__(self, energy: sp.Expr, curved: Sequence[sp.Symbol], parameters: Sequence[sp.Symbol]) -> None:
        others = dict.fromkeys(energy.atoms(OrderSymbol) - set(curved), sp.S.Zero)
        self._energy = RowFunction.of([*curved, *parameters], [energy.xreplace(others)])
        shares = spread_evenly(_PLACES, len(curved))
        self._places = shares * np.arcsinh(_FARTHEST) * np.where(np.arange(_PLACES) % 3, _INNER, 1)[:, None]
        # A valley may run along a diagonal.
        axes = np.eye(len(curved))
        diagonals = [a + sign * b for a, b in itertools.combinations(axes, 2) for sign in (1, -1)]
        self._moves = np.vstack([0 * axes[0], axes, -axes, *diagonals, *(-x for x in diagonals)])

    @np.errstate(all="ignore")
    def __call__(self, p: np.ndarray, middle: np.ndarray, sizes: np.ndarray, stiffness: float) -> np.ndarray:
        """A row of averages for each well. The parabola is lowest at the `middle`, and `stiffness` is its 1/χ."""

        def heights(places: np.ndarray, curvature: np.ndarray | float) -> np.ndarray:
            shifts = np.sinh(places.clip(-np.arcsinh(_FARTHEST), np.arcsinh(_FARTHEST)))
            averages = (middle + sizes * shifts).reshape(-1, len(sizes))
            energies = self._energy(np.hstack([averages, np.tile(p, (len(averages), 1))])).reshape(places.shape[:-1])
            return np.nan_to_num(energies + curvature * stiffness * (shifts**2).sum(axis=-1) / 2, nan=np.inf)

        # The descents start from the lowest places, and from some that are spread evenly.
        lowest = (np.argsort(heights(self._places, x))[: _DESCENTS // 2] for x in _CURVATURES)
        places = self._places[np.concatenate([np.append(own, np.arange(_DESCENTS // 2)) for own in lowest])]
        curvatures, strides = np.repeat(_CURVATURES, _DESCENTS)[:, None], np.full((len(places), 1, 1), _FIRST_STRIDE)
        for _ in range(_STEPS):
            trials = places[:, None] + strides * self._moves
            best = heights(trials, curvatures).argmin(axis=1)
            places = trials[np.arange(len(best)), best]
            strides *= np.where(best > 0, _LONGER, _SHORTER)[:, None, None]
        places = places[np.argsort(heights(places, _CURVATURES[1]))]
        places = places[np.abs(places).max(axis=1) < _AT_THE_EDGE * np.arcsinh(_FARTHEST)]
        distinct = np.sort(np.unique(np.round(places * _CELLS), axis=0, return_index=True)[1])
        return middle + sizes * np.sinh(places[distinct[:_MOST_WELLS]])
