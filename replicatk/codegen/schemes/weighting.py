"""A memory kernel with its numbers: panels on which it is a polynomial, and integrals against it."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp
from numpy.polynomial import legendre

from replicatk.codegen.scalars import check_supported
from replicatk.codegen.schemes.switches import resolving_times
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.symbols import t
from replicatk.language.tables import Tabulated, knot_times
from replicatk.semantics.memory.stable import kernel_at
from replicatk.semantics.parameters import Values, function_of_time
from replicatk.semantics.system import Memory

POINTS = 16
NODES, WEIGHTS = legendre.leggauss(POINTS)
# A polynomial through the nodes is tested between them, and next to both ends, where a narrow pulse may sit.
_PROBES = np.concatenate([[-1 + 1e-9], (NODES[1:] + NODES[:-1])[::2] / 2, [1 - 1e-9]])
_TO_SERIES = np.linalg.inv(legendre.legvander(NODES, POINTS - 1))
_AT_PROBES = legendre.legvander(_PROBES, POINTS - 1) @ _TO_SERIES
_ACCURACY = 1e-13
MAX_PANELS = 50_000
# The first panels halve so often towards the lag 0, down to this share of the run, so that a short kernel is seen.
_HALVINGS, _SHORTEST_LAG = 40, 1e-12
# What rounding loses of a kernel's mass, and the share by which it may move a lag.
_MASS_ROUNDING, _LAG_ROUNDING = 1e-16, 1e-12
# The errors of all panels add up, so each gets this share of what the kernel may miss of its mass.
_PANEL_SHARE = 0.1
# A panel this narrow beside its lag holds few doubles and is not cut again. Towards 0 the cuts end before underflow.
_NARROWEST_PANEL, _LEAST_LAG = 1e-14, 1e-280


class Weighting:
    """The kernel for lags up to `end`: a function, and `atoms` of (lag, mass) from its Dirac deltas."""

    def __init__(self, kernel: sp.Expr, end: float) -> None:
        self.kernel, self.end = kernel, end
        smooth, self.atoms = _split(kernel, end)
        self.function = function_of_time(smooth, "the kernel")
        seeds = resolving_times(list(_printable(smooth)), {}, end)
        seeds = np.append(seeds, np.clip(knot_times(smooth), 0, end))
        seeds = np.union1d(seeds[seeds > _SHORTEST_LAG * end], [0, *(end * 0.5 ** np.arange(_HALVINGS + 1))])
        self.mass = float(np.abs(self.atoms[:, 1]).sum() + self._masses(seeds).sum())
        edges = self._coarsened(self._refined(seeds), knot_times(smooth))
        masses = self._masses(edges)
        self.mass = float(np.abs(self.atoms[:, 1]).sum() + masses.sum())
        # Beyond the window lies no more of the kernel than rounding loses.
        kept = np.count_nonzero(np.cumsum(masses[::-1]) > _MASS_ROUNDING * self.mass)
        self.edges, self.masses = edges[: kept + 1], masses[:kept]
        self.window = max([self.edges[-1], *self.atoms[:, 0]])

        inner, reach = edges[1:-1][:kept], np.minimum(np.diff(edges)[1:], np.diff(edges)[:-1])[:kept] / 2
        is_break = ~self._fits(inner - reach, inner + reach)
        # The lags at which it jumps or has a corner.
        self.breaks = np.union1d(inner[is_break], self.atoms[:, 0])

    def series(self) -> np.ndarray:
        """The Legendre coefficients on each panel."""
        return self._values(self.edges[:-1], self.edges[1:], NODES) @ _TO_SERIES.T

    def rule(self, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Lags, their weights and the interval of each, to integrate a polynomial between increasing knots."""
        low, high = knots[0], min(knots[-1], self.edges[-1])
        cuts = np.union1d(knots[knots <= high], self.edges[(self.edges > low) & (self.edges <= high)])
        half = np.diff(cuts)[:, None] / 2
        lags = cuts[:-1, None] + half * (1 + NODES)
        owners = np.repeat(np.searchsorted(knots, cuts[:-1], side="right") - 1, POINTS)
        # An atom on a knot belongs to the later interval, whichever way rounding has moved the two.
        places = np.searchsorted(knots, self.atoms[:, 0] * (1 + _LAG_ROUNDING), side="right") - 1
        is_inside = (places >= 0) & (places < len(knots) - 1)
        return (
            np.append(lags, self.atoms[is_inside, 0]),
            np.append(half * WEIGHTS * self.function(lags), self.atoms[is_inside, 1]),
            np.append(owners, places[is_inside]),
        )

    def _values(self, low: np.ndarray, high: np.ndarray, points: np.ndarray) -> np.ndarray:
        lags = low[:, None] + (high - low)[:, None] * (1 + points) / 2
        values = self.function(lags)
        for lag in lags[~np.isfinite(values)]:
            raise InvalidInput(f"the kernel `{self.kernel}` is not finite, or not integrable, at t = {lag:.6g}.")
        return values

    def _masses(self, edges: np.ndarray) -> np.ndarray:
        return np.abs(self._values(edges[:-1], edges[1:], NODES)) @ WEIGHTS * np.diff(edges) / 2

    def _fits(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        values = self._values(low, high, NODES)
        error = np.abs(values @ _AT_PROBES.T - self._values(low, high, _PROBES)).max(axis=1)
        return self._is_accurate(error, values, high - low)

    def _is_accurate(self, error: np.ndarray, values: np.ndarray, width: np.ndarray) -> np.ndarray:
        is_small = error * width <= _PANEL_SHARE * _ACCURACY * self.mass
        return is_small | (error <= _ACCURACY * np.abs(values).max(axis=1))

    def _refined(self, edges: np.ndarray) -> np.ndarray:
        low, high = edges[:-1], edges[1:]
        limit = len(edges) + MAX_PANELS  # the knots of a table do not count
        while len(low):
            # A narrow peak shows its weight only on the way.
            self.mass = max(self.mass, float(np.abs(self._values(low, high, NODES)) @ WEIGHTS @ (high - low) / 2))
            is_rough = ~self._fits(low, high) & (high - low > _NARROWEST_PANEL * high)
            low, high = low[is_rough], high[is_rough]
            middle = (low + high) / 2
            edges, low, high = np.append(edges, middle), np.append(low, middle), np.append(middle, high)
            if len(edges) > limit or (middle < _LEAST_LAG).any():
                raise UnsupportedModel(
                    f"the kernel `{self.kernel}` is not resolved near t = {np.median(middle):.3g} by {MAX_PANELS:,} "
                    "panels. It is not integrable there, oscillates very fast, or is written so that digits cancel."
                )
        return np.sort(edges)

    def _coarsened(self, edges: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """Without the edges across which the kernel is one polynomial. Each costs time in every step.

        The corners of a table stay. Each is slight, but the errors of thousands would add up.
        """
        is_corner = np.isin(edges, corners)
        is_open = ~is_corner
        for turn in itertools.count():
            is_open[[0, -1]] = False
            if not is_open.any():
                break
            tried = np.flatnonzero(is_open & (np.arange(len(edges)) % 2 == turn % 2))
            needless = tried[self._joins(edges[tried - 1], edges[tried], edges[tried + 1])]
            is_open[tried] = False
            is_open[needless - 1] = is_open[needless + 1] = True
            edges, is_open, is_corner = (np.delete(x, needless) for x in (edges, is_open & ~is_corner, is_corner))
        return edges

    def _joins(self, low: np.ndarray, middle: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Whether the polynomial over two panels meets the kernel at the points of each."""
        points, values = np.append(NODES, _PROBES[[0, -1]]), self._values(low, high, NODES)
        error = np.zeros(len(low))
        for start, end in ((low, middle), (middle, high)):
            places = (2 * (start - low)[:, None] + (end - start)[:, None] * (1 + points)) / (high - low)[:, None] - 1
            fitted = legendre.legval(places.T, _TO_SERIES @ values.T, tensor=False).T
            error = np.maximum(error, np.abs(fitted - self._values(start, end, points)).max(axis=1))
        return self._is_accurate(error, values, high - low)


@functools.lru_cache(maxsize=32)
def _tabulated(kernel: sp.Expr, end: float) -> Weighting:
    return Weighting(kernel, end)


def weightings(memories: Sequence[Memory], values: Values, end: float) -> list[Weighting]:
    """The kernel of each memory, for lags up to `end`."""
    return [_tabulated(kernel_at(memory.kernel, values), float(end)) for memory in memories]


def with_present_weights(memories: Sequence[Memory], values: Values) -> Values:
    """The values, and in discrete time the weight that each kernel gives to the present step."""
    memories = [memory for memory in memories if memory.present != 0]
    weights = (float(kernel.rule(np.arange(2.0))[1].sum()) for kernel in weightings(memories, values, 1))
    return {**values, **{memory.present: weight for memory, weight in zip(memories, weights, strict=True)}}


def _split(kernel: sp.Expr, end: float) -> tuple[sp.Expr, np.ndarray]:
    smooth, atoms = [], []
    for term in sp.Add.make_args(sp.expand_mul(kernel, deep=False) if kernel.has(sp.DiracDelta) else kernel):
        factor, delta = term.as_independent(sp.DiracDelta, as_Add=False)
        if delta == 1:
            smooth.append(term)
            continue
        slope = delta.args[0].diff(t) if isinstance(delta, sp.DiracDelta) and len(delta.args) == 1 else sp.nan
        lag = -delta.args[0].xreplace({t: sp.S.Zero}) / slope if slope.is_number and slope.is_nonzero else sp.nan
        if not lag.is_positive:
            raise UnsupportedModel(
                f"`{delta}` is no delay. Write one as `DiracDelta(rk.t - tau)` with tau > 0, and the present value "
                "without `rk.delayed`."
            )
        if lag <= end:
            atoms.append((float(lag), float(factor.xreplace({t: lag}) / abs(slope))))
    return sp.Add(*smooth), np.array(atoms).reshape(-1, 2)


def _printable(expr: sp.Basic) -> Iterator[sp.Basic]:
    """The largest parts that code can be generated for. The panels start from times that resolve them.

    A table has its knots for that.
    """
    with contextlib.suppress(UnsupportedModel):
        check_supported(expr)
        if not expr.has(Tabulated):
            return iter([expr])
    return itertools.chain.from_iterable(map(_printable, expr.args))
