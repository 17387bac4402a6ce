"""The unknowns of Parisi's ansatz by their names, with their natural sizes and their limits.

They are the site averages, q_diag if that is free, the innermost level, the outer overlaps, and the tilts y = x/T of
the free breaks. The innermost level is χ = (q_diag − q)/T, which stays finite as T → 0. Without steps it may be q
itself, which keeps its digits where it is small. The parameters start with T and n.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from replicatk.codegen.statics.translation import Translation
from replicatk.language.symbols import T, n
from replicatk.numerics.formulas.graph import (
    ZERO,
    Formula,
    Operand,
    argument,
    equal,
    is_finite,
    maximum,
    minimum,
    sqrt,
    where,
)
from replicatk.replica.broken.tree import Tree
from replicatk.semantics.channels import OrderSymbol

# A break as an expression, or None for one that is free.
Breaks = tuple[sp.Expr | None, ...]

# The steps of differences, in natural sizes. With steps they are long, because the softest modes fall as a high power
# of their number. Where the Jacobian is exact they serve only for errors, and q − q_diag can be as small as T.
DIFFERENCE, _WITHOUT_STEPS, _WHERE_EXACT = 2e-5, 3e-6, 1e-10
# Newton's steps are a small share of a scale, and χ or a gap may change by more than that share of its size.
_STRETCH = 4
# In natural units: where rounding takes over the ψ′ of a pattern, which is a difference over χ; and a χ of listed spins
# below which nothing depends on it sharply.
_LEAST_CHI, _FROZEN_CHI = 1e-8, 0.02


class Columns(NamedTuple):
    """Where each kind of unknown stands in a row. A kind that is not there has no columns."""

    averages: list[int]
    q_diag: list[int]
    innermost: list[int]
    overlaps: list[int]
    tilts: list[int]


def smaller(first: Formula, second: Formula) -> Formula:
    """The first, if the second is NaN."""
    return where(second < first, second, first)


class TreeCoordinates:
    """Each member that is no list of names or of columns holds formulas in the unknowns and the parameters."""

    def __init__(self, tree: Tree, breaks: Breaks, uses_chi: bool) -> None:
        h = tree.hamiltonian
        self.tree, self.uses_chi, self.steps = tree, uses_chi, len(breaks)
        self.parameters = tree.theory.parameters(*(x for x in breaks if x is not None))
        outer = [OrderSymbol(f"{h.q.name}[{j}]") for j in range(self.steps)]
        tilts = [OrderSymbol(f"{h.symbol('beta_x').name}[{j}]") for j in range(self.steps)]
        has_q_diag = h.q_diag.is_Symbol and (uses_chi or tree.depends_on_q_diag)
        kinds = [
            tree.unknown_averages,
            [h.q_diag] if has_q_diag else [],
            [tree.chi] if uses_chi else [h.q] if tree.has_noise else [],
            outer,
            [y for y, fixed in zip(tilts, breaks, strict=True) if fixed is None],
        ]
        self.names: list[sp.Symbol] = [name for kind in kinds for name in kind]
        self.columns = Columns(*([self.names.index(name) for name in kind] for kind in kinds))
        self.unknowns = [argument(name) for name in self.names]
        self.arguments = [*self.unknowns, *map(argument, self.parameters)]

        # What is no unknown cancels out of f and of the equations, so it may as well be 0.
        idle = dict.fromkeys([*(x.symbol for x in h.averages), *h.q_diag.atoms(OrderSymbol), h.q], ZERO)
        self.formula = Translation(idle | {name: argument(name) for name in (*self.names, *self.parameters)})
        self.temperature, self.q_diag = self.formula(T), self.formula(h.q_diag)
        self.square = self.formula(h.sites.largest_square)
        if uses_chi:
            self.chi = argument(tree.chi)
            innermost = self.q_diag - self.temperature * self.chi
            innermost = where(abs(innermost) < 1e-15 * self.square, 0, innermost)
        else:
            innermost = self.formula(h.q)
            self.chi = (self.q_diag - innermost) / self.temperature
        self.overlaps = [*map(argument, outer), innermost]
        # The first is n/T, which belongs to the level of all replicas.
        self.tilts = [where(equal(argument(n), 0), 0, argument(n) / self.temperature)]
        self.tilts += [
            argument(y) if fixed is None else self.formula(sp.cancel(fixed / T))
            for y, fixed in zip(tilts, breaks, strict=True)
        ]
        self.is_free = [False, *(fixed is None for fixed in breaks)]

    @functools.cached_property
    def energy(self) -> Formula:
        """A typical energy: the size of the largest term, and at least T."""
        sizes = [abs(self.formula(size)) for size in self.tree.term_sizes]
        largest = maximum(self.temperature, *(where(is_finite(size), size, 0) for size in sizes))
        return where(largest > 0, largest, 1)

    @property
    def least_chi(self) -> Formula:
        """f is stationary in χ, and changes by the square of this."""
        return _LEAST_CHI * self.square / self.energy if self.tree.divides_by_chi else ZERO

    @property
    def chi_size(self) -> Formula:
        return abs(self.chi) + (_FROZEN_CHI if self.tree.allows_freezing else _LEAST_CHI) * self.square / self.energy

    @functools.cached_property
    def sizes(self) -> list[Formula]:
        """The distance over which the residuals change with each unknown. For a level it is that to its neighbours."""
        columns = self.columns
        averages = [maximum(abs(self.unknowns[k]), sqrt(self.square)) for k in columns.averages]
        if not self.uses_chi:
            return averages + [self.square] * len(columns.q_diag + columns.innermost)
        gaps, widths = _distances(self.overlaps), _distances([*self.tilts, 1 / self.temperature])
        last = gaps[-1] if gaps else self.square
        overlaps = [minimum(gap, gaps[max(j - 1, 0)]) for j, gap in enumerate(gaps)]
        tilts = [
            1 / (1 / widths[j] + 1 / widths[j - 1] + 1 / (abs(tilt) + 1 / self.energy))
            for j, tilt in enumerate(self.tilts)
            if self.is_free[j]
        ]
        chi = smaller(self.chi_size, last / self.temperature)
        return [*averages, *[last] * len(columns.q_diag), chi, *overlaps, *tilts]

    @property
    def differences(self) -> list[Formula]:
        share = DIFFERENCE if self.steps else _WITHOUT_STEPS if self.uses_chi else _WHERE_EXACT
        return [share * size for size in self.sizes]

    @property
    def bounds(self) -> list[Operand]:
        """The nearest point that is allowed, the scales of Newton's steps, and the steps of the differences."""
        columns, allowed, scales, differences = self.columns, list(self.unknowns), list(self.sizes), self.differences
        ceiling = self.square
        for k in columns.q_diag:
            allowed[k] = ceiling = minimum(maximum(allowed[k], 0), self.square)
        for k in columns.innermost:
            lowest = maximum(allowed[k], self.least_chi if self.uses_chi else 0)
            if not self.uses_chi:
                allowed[k] = minimum(lowest, ceiling)
            else:  # without steps, χ stops where q is 0
                allowed[k] = lowest if self.steps or self.tree.is_cold else minimum(lowest, ceiling / self.temperature)
        for k in columns.overlaps:
            allowed[k] = maximum(allowed[k], 0)
        for k in columns.innermost + columns.overlaps + columns.tilts if self.uses_chi else []:
            scales[k] *= _STRETCH
        for k in columns.overlaps[:1]:  # at n < 0 an outermost overlap of 0 stays there
            differences[k] = where((argument(n) < 0) * equal(allowed[k], 0), 0, differences[k])
        return [*allowed, *scales, *differences]


def _distances(values: Sequence[Formula]) -> list[Formula]:
    return [abs(after - before) for before, after in itertools.pairwise(values)]
