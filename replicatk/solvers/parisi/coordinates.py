"""The unknowns of Parisi's ansatz with any number of steps, and their natural sizes.

A point is a row z: the site averages, q_diag if that is free, χ, the k outer overlaps, and the k tilts y = x/T.
Its parameters are a row p that starts with T and n.
"""

import functools
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.integrands import Integrands
from replicatk.replica.broken.tree import Tree
from replicatk.solvers.saddle.system import evaluated, largest_square


class Units(NamedTuple):
    """For each row of parameters: the largest s², and a typical energy."""

    square: np.ndarray
    energy: np.ndarray


class Coordinates:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.theory, self.parameters, h = tree, tree.theory, tree.theory.parameters(), tree.hamiltonian
        self.averages = tree.unknown_averages
        self.leading = [*self.averages, *[h.q_diag] * h.q_diag.is_Symbol, tree.chi]
        # The column of χ.
        self.chi = len(self.leading) - 1
        self.has_noise = tree.q_hat_value != 0
        # ψ′ of a pattern is a difference over χ, unless it is in closed form.
        self.divides_by_chi = not all(family.replica.is_quadratic for family in tree.families)
        # Whether χ can be 0, to rounding.
        self.allows_freezing = bool(h.spins.values) and not self.divides_by_chi
        self._sizes, self._units = Integrands(self.parameters, self._typical()), functools.lru_cache(8)(self._units_of)

    def _typical(self) -> list[sp.Expr]:
        """The largest s², and the size of each kind of term."""
        theory, h = self.theory, self.theory.hamiltonian
        square, symbols = largest_square(h), [*(x.symbol for x in h.averages), *self.leading]
        full, empty = (theory.site_energy.xreplace(dict.fromkeys(symbols, sp.S(size))) for size in (1, 0))
        energies = [full - empty, sp.sqrt(theory.covariance.diff(h.q).xreplace({h.q: square}))]
        energies += [
            x.potential.subs(x.field, u) - x.potential.subs(x.field, 0) for x in theory.potentials for u in (-1, 1)
        ]
        return [square, *(x for x in energies if not x.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I))]

    def steps(self, z: np.ndarray) -> int:
        return (z.shape[-1] - len(self.leading)) // 2

    def units(self, p: np.ndarray) -> Units:
        return self._units(p.tobytes())

    def _units_of(self, rows: bytes) -> Units:
        p = np.frombuffer(rows).reshape(-1, len(self.parameters))
        square, *energies = np.abs(np.nan_to_num(evaluated(self._sizes, p), posinf=0, neginf=0)).T
        energy = np.max([*energies, p[:, 0]], axis=0)
        return Units(square, np.where(energy > 0, energy, 1))

    def q_diag(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        return z[:, self.chi - 1] if self.chi > len(self.averages) else self.units(p).square

    def overlaps(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        innermost = self.q_diag(z, p) - p[:, 0] * z[:, self.chi]
        innermost = np.where(np.abs(innermost) < 1e-15 * self.units(p).square, 0, innermost)
        return np.column_stack([z[:, self.chi + 1 :][:, : self.steps(z)], innermost])

    def tilts(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        """With n/T before the k free ones, and 1/T after them."""
        with np.errstate(divide="ignore", invalid="ignore"):
            outermost = np.where(p[:, 1] == 0, 0, p[:, 1] / p[:, 0])
            return np.column_stack([outermost, z[:, self.chi + 1 + self.steps(z) :], 1 / p[:, 0]])

    def least_chi(self, p: np.ndarray) -> np.ndarray:
        """Where rounding takes over a pattern's ψ′. f is stationary in χ, and changes by the square of this."""
        square, energy = self.units(p)
        return 1e-8 * self.divides_by_chi * square / energy

    def is_unresolved(self, z: np.ndarray, p: np.ndarray) -> bool:
        """Whether χ has stopped at its least value, at one point. It may then be 0."""
        return bool(z[self.chi] < 1.01 * self.least_chi(p[None])[0])

    def chi_scale(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        """Listed spins can have a χ that is all but 0, and nothing then depends on it sharply."""
        square, energy = self.units(p)
        return np.abs(z[:, self.chi]) + (0.02 if self.allows_freezing else 1e-8) * square / energy

    def scales(self, z: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The distance over which the residuals change with each unknown: about that to its neighbours."""
        (square, energy), k, tilts = self.units(p), self.steps(z), self.tilts(z, p)
        gaps, widths = np.abs(np.diff(self.overlaps(z, p))), np.abs(np.diff(tilts))
        with np.errstate(divide="ignore", invalid="ignore"):
            last = gaps[:, -1] if k else square
            chi = np.fmin(self.chi_scale(z, p), last / p[:, 0])
            q = np.minimum(gaps, np.column_stack([gaps[:, :1], gaps[:, :-1]]))
            y = 1 / (1 / widths[:, 1:] + 1 / widths[:, :-1] + 1 / (np.abs(tilts[:, 1:-1]) + 1 / energy[:, None]))
        averages = np.maximum(np.abs(z[:, : len(self.averages)]), np.sqrt(square)[:, None])
        return np.column_stack([averages, *[last] * (self.chi > len(self.averages)), chi, q, y])
