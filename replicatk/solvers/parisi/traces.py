"""The trace over a site or a pattern on numbers: the recursion over the levels, within the averages over disorder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.statics.integrands import Integrands
from replicatk.language.measures import Discrete, Measure, derivative
from replicatk.replica.entries import averages_over
from replicatk.replica.traces import OneReplica
from replicatk.solvers.parisi.cascade import Innermost, Levels, closed_form, tabulated
from replicatk.solvers.parisi.tables import Rule
from replicatk.solvers.saddle import system
from replicatk.solvers.saddle.quadrature import Quadrature
from replicatk.solvers.saddle.system import evaluated


class Precision(NamedTuple):
    rule: Rule
    quadrature: Quadrature


STANDARD = Precision(Rule(16, 1e-7, cutoff=34), system.STANDARD)
STRICT = Precision(Rule(22, 1e-9, cutoff=40), system.STRICT)


class Trace:
    """Its results have ψ, ψ′, ψ″ and then the `functions` on their last axis, and an outermost level for all replicas.

    `stiffness` must be positive for ψ to exist.
    """

    def __init__(
        self,
        replica: OneReplica,
        functions: Sequence[sp.Expr],
        arguments: Sequence[sp.Symbol],
        is_cold: bool,
        stiffness: sp.Expr,
    ) -> None:
        self.replica, self.is_cold, self._is_quadratic = replica, is_cold, replica.is_quadratic
        self._outer: list[tuple[Measure, bool]] = []
        for entries, is_tilted in ((replica.tilted, True), (replica.frozen, False)):
            self._outer += [(measure, is_tilted) for measure in averages_over(entries, sp.S.Zero, 0)]
        entries = [entry for measure, _ in reversed(self._outer) for entry in measure.variables]
        slope = derivative(replica.psi, replica.field)
        curvature = derivative(slope, replica.field) if self._is_quadratic or not is_cold else 0
        self._functions = Integrands([*arguments, *entries, replica.field], [replica.psi, slope, curvature, *functions])
        largest = sp.Max(*map(sp.Abs, replica.slopes), 0)
        kinks = [kink[k] for k in (0, 1) for kink in replica.kinks]
        self._outline = Integrands([*arguments, *entries], [stiffness, largest, *kinks])
        self._added = Integrands(arguments, replica.added_variances)
        # The values of each listed entry. A Gaussian one has none.
        self._laws = [
            [Integrands(arguments, x) for x in m.law] if isinstance(m, Discrete) else [] for m, _ in self._outer
        ]

    def __call__(
        self,
        arguments: np.ndarray,
        tilts: np.ndarray,
        variances: np.ndarray,
        least_slope: np.ndarray,
        precision: Precision,
    ) -> Levels:
        (tilted, frozen), outermost = evaluated(self._added, arguments).T, tilts[:, 0]
        variances = np.column_stack([frozen, variances[:, 0] + tilted, variances[:, 1:]])
        tilts = np.where(variances == 0, 0, np.column_stack([0 * frozen, tilts]))
        # Without a frozen field the first level is empty. It is skipped, and its squares are given as 0.
        first, size = 0 if self.replica.in_frozen else 1, self._functions.size

        def cascade(*values: np.ndarray) -> list[np.ndarray]:
            """For the numbers of some rows and values of the entries: Ψ, and then all else in one list."""
            row, *entries = (x.ravel() for x in np.broadcast_arrays(*values))
            rows = row.astype(int)
            given = np.column_stack([arguments[rows], *entries])
            found = self._levels(given, tilts[rows, first:], variances[rows, first:], least_slope[rows], precision)
            parts = [
                found.means,
                np.zeros((len(rows), first * size)),
                found.squares.reshape(len(rows), -1),
                found.jumps,
            ]
            return list(np.column_stack(parts).T.reshape(-1, *np.broadcast(*values).shape))

        def average(depth: int, *values: np.ndarray) -> list[np.ndarray]:
            """The same within this many of the averages over the entries."""
            if depth == 0:
                return cascade(*values)
            rows, (_, is_tilted) = values[0].astype(int), self._outer[depth - 1]
            given = (lambda xp, quadrature, real, *inner: average(depth - 1, *inner)), list(values)
            tilt = [outermost[rows] if is_tilted else 0]
            if laws := [[x[rows] for x in evaluated(law, arguments).T] for law in self._laws[depth - 1]]:
                return precision.quadrature.discrete(*given, tilt, *laws)
            return precision.quadrature.gaussian(*given, tilt, [1.0], [], [])

        flat = np.column_stack(average(len(self._outer), np.arange(len(arguments))))
        whole = flat[:, :-1].reshape(len(flat), -1, size)
        return Levels(whole[:, 0], whole[:, 1:], flat[:, -1])

    def _levels(
        self, given: np.ndarray, tilts: np.ndarray, variances: np.ndarray, least_slope: np.ndarray, precision: Precision
    ) -> Levels:
        def function(row: np.ndarray, fields: np.ndarray) -> np.ndarray:
            values = precision.quadrature.call(self._functions.function, *given[row].T[:, :, None], fields)
            return np.stack(np.broadcast_arrays(*values, fields)[:-1], axis=-1)

        outline = evaluated(self._outline, given)
        kinks, widths = np.split(outline[:, 2:], 2, axis=1)
        innermost = Innermost(function, kinks, widths, outline[:, 1], least_slope, self.is_cold)
        variances = np.where((outline[:, :1] > 0) & np.isfinite(given.sum(axis=1, keepdims=True)), variances, np.nan)
        if self._is_quadratic:
            return closed_form(innermost, tilts, variances)
        levels = tabulated(innermost, tilts, variances, precision.rule, self._functions.size)
        if self.is_cold and self.replica.slopes:  # a kink that lies beyond the tables still has some weight
            return levels._replace(jumps=1.0 * (variances.sum(axis=1) > 0))
        return levels
