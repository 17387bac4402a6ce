"""The trace over a site or a pattern on numbers: the recursion over the levels, within the averages over disorder."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from replicatk.codegen.integrands import Integrands
from replicatk.language.measures import Discrete, Measure, derivative
from replicatk.replica.traces import OneReplica, wrap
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
            measures: list[Measure] = []
            wrap(measures, sp.S.Zero, entries, 0)
            self._outer += [(measure, is_tilted) for measure in measures]
        entries = [entry for measure, _ in reversed(self._outer) for entry in measure.variables]
        slope = derivative(replica.psi, replica.field)
        curvature = derivative(slope, replica.field) if self._is_quadratic or not is_cold else 0
        self._functions = Integrands([*arguments, *entries, replica.field], [replica.psi, slope, curvature, *functions])
        largest = sp.Max(*map(sp.Abs, replica.slopes), 0)
        kinks = [kink[k] for k in (0, 1) for kink in replica.kinks]
        self._outline = Integrands([*arguments, *entries], [stiffness, largest, *kinks])
        laws = [
            value for measure, _ in self._outer if isinstance(measure, Discrete) for x in measure.law for value in x
        ]
        self._shared = Integrands(arguments, [*replica.added_variances, *laws])

    def __call__(
        self,
        arguments: np.ndarray,
        tilts: np.ndarray,
        variances: np.ndarray,
        least_slope: np.ndarray,
        precision: Precision,
    ) -> Levels:
        shared = evaluated(self._shared, arguments)
        variances = np.column_stack([shared[:, 1], variances[:, 0] + shared[:, 0], variances[:, 1:]])
        outermost, tilts = tilts[:, 0], np.where(variances == 0, 0, np.column_stack([0 * shared[:, 0], tilts]))
        # Without a frozen field the outermost level is empty, and its squares are not asked for.
        first, shape = 0 if self.replica.in_frozen else 1, (variances.shape[1] + 1, self._functions.size)

        def average(depth: int, laws: int, row: np.ndarray, *entries: np.ndarray) -> list[Any]:
            """Ψ, and then all else in one list."""
            if depth == 0:
                row, *entries = np.broadcast_arrays(row, *entries)  # type: ignore[assignment]
                rows = row.ravel().astype(int)
                given = np.column_stack([arguments[rows], *(entry.ravel() for entry in entries)])
                means, squares, jumps = self._levels(
                    given, tilts[rows, first:], variances[rows, first:], least_slope[rows], precision
                )
                flat = np.column_stack([means, 0 * means[:, : first * shape[1]], squares.reshape(len(rows), -1), jumps])
                return list(flat.T.reshape(-1, *row.shape))
            (measure, is_tilted), rows = self._outer[depth - 1], row.astype(int)
            tilt, count = (
                [outermost[rows] if is_tilted else 0],
                sum(map(len, measure.law)) if isinstance(measure, Discrete) else 0,
            )

            def inner(xp: Any, quadrature: Any, real: Any, *values: np.ndarray) -> list[Any]:
                return average(depth - 1, laws - count, *values)

            if not count:
                return precision.quadrature.gaussian(inner, [row, *entries], tilt, [1.0], [], [])
            values = iter(np.moveaxis(shared[rows, laws - count : laws], -1, 0))
            return precision.quadrature.discrete(
                inner, [row, *entries], tilt, *([next(values) for _ in x] for x in measure.law)
            )

        flat = np.column_stack(average(len(self._outer), shared.shape[1], np.arange(len(arguments))))
        whole = flat[:, :-1].reshape(len(flat), *shape)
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
