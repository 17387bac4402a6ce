"""Tilted averages by adaptive Gauss-Legendre panels, in log space, for a whole batch of parameter values at once.

At low temperature the weight exp(x ψ) has its peaks hundreds of standard deviations out, and the integrands turn
within a thousandth of one. Panels are therefore laid at each peak and graded towards each kink. They are then split
until the highest Legendre coefficients of every integrand have died away.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from replicatk.codegen.statics.arithmetic import Doubles
from replicatk.solvers.saddle.peaks import highest

Function = Callable[..., list[Any]]

_MAX_PASSES = 50
_MAX_PANELS = 2000
# Rows are integrated in groups of about this many points, which bounds the memory at any depth of nesting.
_CHUNK = 1 << 15


class _Panels(NamedTuple):
    """For each panel, relative to exp(top): the integrals of the weight and of weight × integrand, and their tails."""

    row: np.ndarray
    left: np.ndarray
    right: np.ndarray
    top: np.ndarray
    # An upper bound on the log-weight in the panel, its range there, and its values at the two outermost nodes.
    bound: np.ndarray
    spread: np.ndarray
    ends: np.ndarray
    integrals: np.ndarray
    tails: np.ndarray


class Quadrature:
    """The `average` of generated code. Each method returns the log-mean, and then the mean of each integrand."""

    def __init__(self, xp: Doubles) -> None:
        self.xp = xp
        # Weights below exp(−cutoff) do not count. A Gaussian has fallen that far at `reach`.
        self._cutoff = xp.digits * math.log(10) + 4
        self._reach = math.sqrt(2 * self._cutoff)
        # A panel's error is about the square of its tail.
        self._tolerance = 10 ** (-xp.digits * (0.45 if xp.nodes <= 1.2 * xp.digits else 0.6))
        self._log_root_two_pi = xp.log(8 * xp.arctan(xp.real(1))) / 2
        nodes, weights = xp.rule
        highest = np.polynomial.legendre.legvander(nodes, xp.nodes - 1)[:, -2:] * weights[:, None] * xp.nodes
        self._projection = np.column_stack([weights, highest])

    def call(self, function: Function, *arguments: Any) -> list[Any]:
        return function(self.xp, self, self.xp.real, *arguments)

    def discrete(self, function: Function, arguments: list[Any], tilt: list[Any], *laws: list[Any]) -> list[Any]:
        choices = np.indices([len(law) for law in laws]).reshape(len(laws), -1)

        def mean(arguments: list[Any], tilt: list[Any], *laws: list[Any]) -> np.ndarray:
            values = [np.column_stack(law)[:, choice] for law, choice in zip(laws, choices, strict=True)]
            if (np.abs(tilt[0]) == np.inf).all():
                return self._extreme(function, [a[:, None] for a in arguments] + values, np.sign(tilt[0][:, None]))
            logs, integrands = self._sampled(function, [a[:, None] for a in arguments] + values, tilt[0][:, None])
            top = logs.max(axis=1)
            sums = (self.xp.exp(logs - top[:, None]) * integrands).sum(axis=2) / choices.shape[1]
            return self._results(tilt[0], top, sums)

        return self._by_rows(mean, choices.shape[1], arguments, tilt, *laws)

    def _extreme(self, function: Function, arguments: list[Any], sign: np.ndarray) -> np.ndarray:
        """For an infinite tilt: the largest or smallest ψ, and the means over the values that tie for it."""
        psi, *others = np.broadcast_arrays(*self.call(function, *arguments), *arguments)[: -len(arguments)]
        top = (sign * psi).max(axis=1, keepdims=True)
        ties = sign * psi >= top - 4e-15 * np.abs(top)
        return np.array([(sign * top)[:, 0], *(np.where(ties, x, 0).sum(axis=1) / ties.sum(axis=1) for x in others)])

    def peak(self, function: Function, *groups: list[Any]) -> list[Any]:
        """The real line with an infinite tilt. `function` gives the slope of ψ after the integrands."""

        def mean(arguments: list[Any], _: list[Any], law: list[Any], kinks: list[Any], widths: list[Any]) -> np.ndarray:
            place = highest(lambda row, x: self.call(function, *(a[row] for a in arguments), x), law[0], law[1], kinks)
            return np.array(np.broadcast_arrays(*self.call(function, *arguments, place)[:-1])) + 0 * place

        return self._by_rows(mean, 32, *groups)

    def gaussian(self, function: Function, *groups: list[Any]) -> list[Any]:
        def mean(
            arguments: list[Any], tilt: list[Any], law: list[Any], kinks: list[Any], widths: list[Any]
        ) -> np.ndarray:
            deviation = self.xp.sqrt(law[0])
            scale = np.where(deviation == 0, 1, deviation)
            peaks = np.column_stack([0 * tilt[0], *(tilt[0] * deviation * slope for slope in law[1:])])
            edges = self._edges(
                peaks, [x / scale for x in kinks], [w / scale for w in widths], is_confined=len(law) > 1
            )
            return self._integrated(
                function,
                arguments,
                tilt[0],
                edges,
                lambda row, z: (deviation[row, None] * z, -z * z / 2 - self._log_root_two_pi),
            )

        return self._by_rows(mean, 16 * self.xp.nodes, *groups)

    def line(self, function: Function, *groups: list[Any]) -> list[Any]:
        def mean(
            arguments: list[Any], tilt: list[Any], law: list[Any], kinks: list[Any], widths: list[Any]
        ) -> np.ndarray:
            centre, width = law
            edges = self._edges(0 * centre[:, None], [(x - centre) / width for x in kinks], widths, is_confined=False)
            # A potential may have a distant well, or allow nothing short of a corner that lies further still.
            far = self.xp.array(np.outer(np.ones(len(edges)), [-2000, -300, -50, 50, 300, 2000]))
            far[:, [0, -1]] += np.clip(edges[:, [0, -1]], [-np.inf, 0], [0, np.inf])
            edges = np.sort(np.column_stack([edges, far]), axis=1)
            return self._integrated(
                function,
                arguments,
                tilt[0],
                edges,
                lambda row, z: (centre[row, None] + width[row, None] * z, self.xp.log(width[row, None])),
            )

        return self._by_rows(mean, 16 * self.xp.nodes, *groups)

    def _by_rows(self, mean: Callable[..., np.ndarray], points: int, *groups: list[Any]) -> list[Any]:
        """Broadcast all inputs against each other, flatten them, and restore the shape of the results."""
        shape = np.broadcast_shapes(*(np.shape(value) for group in groups for value in group))
        flat = [[np.broadcast_to(self.xp.array(value), shape).ravel() for value in group] for group in groups]
        step = max(1, _CHUNK // points)
        chunks = [mean(*([x[k : k + step] for x in group] for group in flat)) for k in range(0, math.prod(shape), step)]
        return list(np.concatenate(chunks, axis=1).reshape(-1, *shape))

    def _edges(self, peaks: np.ndarray, kinks: Sequence[Any], widths: Sequence[Any], is_confined: bool) -> np.ndarray:
        """Panel edges in units of the standard deviation. Edges that coincide cost nothing."""
        peaks = np.nan_to_num(peaks.astype(float), posinf=0, neginf=0)
        count = math.ceil(self._reach / 3)
        lattice = 3 * (np.round(peaks / 3)[:, :, None] + np.arange(-count - (peaks.any()), count + 1 + peaks.any()))
        edges = [self.xp.array(lattice.reshape(len(peaks), -1))]
        for kink, width in zip(kinks, widths, strict=True):
            place, width = kink.astype(float), width.astype(float)
            matters = np.isfinite(place) & (width < 2)
            if is_confined:  # ψ′ is bounded, so no weight lies far beyond the outermost peaks
                matters &= np.abs(place) < np.abs(peaks).max(axis=1) + self._reach + 3
            narrowest = width[matters & (width > 0)].min(initial=2)
            offsets = width[:, None] * 1.5 * 3.0 ** np.arange(math.ceil(math.log(2 / narrowest, 3)))
            offsets = np.where(offsets < 3, offsets, 0)
            graded = kink[:, None] + np.column_stack([-offsets, 0 * width, offsets])
            edges.append(np.where(matters[:, None], graded, 0))
        return np.sort(np.column_stack(edges), axis=1)

    def _sampled(self, function: Function, arguments: list[Any], tilt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x ψ, and the integrands after three of our own: 1, |ψ| and (1 − exp(−x ψ))/x."""
        psi, *others = self.call(function, *arguments)
        logs = np.broadcast_to(tilt * psi, np.broadcast_shapes(*map(np.shape, arguments)))
        integrands = np.empty((3 + len(others), *logs.shape), dtype=logs.dtype)
        integrands[0], integrands[1], integrands[2] = 1, np.abs(psi), psi
        # With |x| ≥ 0.01 the plain logarithm loses little, and this is not needed.
        if ((tilt != 0) & (np.abs(tilt) < 0.01)).any():
            integrands[2] = np.where(
                tilt == 0, psi, -self.xp.expm1(np.minimum(-logs, 300)) / np.where(tilt == 0, 1, tilt)
            )
        for row, integrand in zip(integrands[3:], others, strict=True):
            row[...] = integrand
        if (forbidden := logs == -np.inf).any():
            integrands[:, forbidden] = 0
        return logs, integrands

    def _results(self, tilt: np.ndarray, top: np.ndarray, sums: np.ndarray) -> np.ndarray:
        means = sums[1:] / sums[0]
        direct = (top + self.xp.log(sums[0])) / np.where(tilt == 0, 1, tilt)
        # That cancels as x → 0. But E exp(x ψ) = 1/⟨exp(−x ψ)⟩, and this form does not.
        is_weak = (np.abs(tilt) < 0.01) & (np.abs(tilt) * means[0] < 0.05)
        means[1] = np.where(is_weak, self.xp.log_ratio(tilt, np.where(is_weak, means[1], 0)), direct)
        return means[1:]

    def _integrated(
        self, function: Function, arguments: list[Any], tilt: np.ndarray, edges: np.ndarray, place: Any
    ) -> np.ndarray:
        """`place(rows, z)` gives the variable at the standardised points z, and the log of its density in z."""

        def sampled(row: np.ndarray, left: np.ndarray, right: np.ndarray) -> _Panels:
            half = (right - left) / 2
            variable, density = place(row, (left + half)[:, None] + half[:, None] * self.xp.rule[0])
            logs, integrands = self._sampled(function, [a[row, None] for a in arguments] + [variable], tilt[row, None])
            logs = logs + density
            top = logs.max(axis=1)
            top = np.where(top == -np.inf, -1e300, top)
            sums = (self.xp.exp(logs - top[:, None]) * integrands) @ self._projection * half[:, None]
            tails = np.abs(sums[:, :, 1:].astype(float)).sum(axis=2)
            return _Panels(row, left, right, top, *_outline(logs.astype(float)), sums[:, :, 0].T, tails.T)

        row, column = np.nonzero(edges[:, 1:] > edges[:, :-1])
        panels = sampled(row, edges[row, column], edges[row, column + 1])
        for remaining in reversed(range(_MAX_PASSES)):
            starts = np.searchsorted(panels.row, np.arange(len(edges)))
            top = np.maximum.reduceat(panels.top, starts)
            scale = self.xp.exp(panels.top - top[panels.row])[:, None]
            sums = np.add.reduceat(panels.integrals * scale, starts)
            split, first, last = self._unresolved(panels, starts, top.astype(float), scale.astype(float))
            failed = np.add.reduceat(split | first | last, starts) > 0
            hopeless = np.bincount(panels.row)[panels.row] > _MAX_PANELS
            split, first, last = split & ~hopeless, first & ~hopeless, last & ~hopeless
            if not remaining or not (split | first | last).any():
                break
            row, left, right = panels.row, panels.left, panels.right
            middle = (left + right) / 2
            new = sampled(
                np.concatenate([row[split], row[split], row[first], row[last]]),
                np.concatenate([left[split], middle[split], 2 * left[first], right[last]]),
                np.concatenate([middle[split], right[split], left[first], 2 * right[last]]),
            )
            panels = _Panels(*(np.concatenate([old[~split], added]) for old, added in zip(panels, new, strict=True)))
            order = np.lexsort([panels.left.astype(float), panels.row])
            panels = _Panels(*(part[order] for part in panels))
        return np.where(failed, np.nan, self._results(tilt, top, sums.T))

    def _unresolved(
        self, panels: _Panels, starts: np.ndarray, top: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The panels to split, and the outermost ones beyond which there may still be weight."""
        sizes = np.add.reduceat(np.abs(panels.integrals.astype(float)) * scale, starts)
        sizes = np.maximum(sizes, 1e-3 * sizes[:, :1])[panels.row]
        rough = np.delete(panels.tails * scale > self._tolerance * sizes, 1, axis=1).any(axis=1)  # |ψ| is only a gauge
        counts = panels.bound > top[panels.row] - self._cutoff
        first, last = np.zeros((2, len(counts)), dtype=bool)
        first[starts], last[starts - 1] = True, True
        open_ended = panels.ends > top[panels.row, None] - 0.9 * self._cutoff
        steep = counts & (panels.spread > 1.5 * self._cutoff)
        return rough | steep, first & open_ended[:, 0], last & open_ended[:, 1]


def _outline(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log-weight is smooth even where the weight is a spike, so its nodes bound what lies between them."""
    ordered = np.sort(logs, axis=1)
    top = ordered[:, -1]
    at_end = (logs[:, 0] == top) | (logs[:, -1] == top)
    return (
        top + np.where(at_end, 0.3 * (top - ordered[:, -2]), top - ordered[:, -3]),
        top - ordered[:, 0],
        logs[:, [0, -1]],
    )
