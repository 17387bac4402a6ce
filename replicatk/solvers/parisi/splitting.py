"""Where one more step would raise f, and starts that have it.

f is concave in the function x(q) wherever that has been proved. A solution is then the best of all, whatever its
number of steps, if f falls to first order whenever x changes on a part of one of its plateaus. One pass of the
recursion gives all those slopes: it cuts each plateau into many levels with the same tilt.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.optimize import brentq

from replicatk.solvers.parisi.point import StepPoint

# Where a plateau is probed, as shares of its width. Weak breaking gains only very close to an end.
_NEAR_AN_END = np.array([1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.005, 0.02, 0.05, 0.1, 0.17, 0.25, 0.33, 0.42])
_FINE = np.concatenate([_NEAR_AN_END, [0.5], 1 - _NEAR_AN_END[::-1]])
_COARSE = np.array([0.25, 0.5, 0.75])
# The heights that are tried for a new step, as shares of the largest that fits.
_AMPLITUDES = np.array([1e-7, 1e-5, 3e-4, 3e-3, 0.02, 0.1, 0.3, 0.6, 0.9])
# A squared field below this is what rounding leaves of none.
NO_FIELD = 1e-20
# What rounding leaves of a share of a plateau, of a probed value, and of a slope of f as a share of its terms.
_SHARE_ROUNDING, _NO_SIGN, _SLOPE_ROUNDING = 1e-13, 1e-12, 3e-15
# A cut of the innermost plateau leaves this many times the least χ that is resolved. Under a hard constraint it also
# leaves this share of q_diag, or most fields would lie too many widths behind the wall.
_ABOVE_LEAST_CHI, _BEHIND_A_WALL = 10, 2e-5
# It stands in for the width that is left above a cut at the very end of a plateau.
_LEAST_REST = 1e-9
# At a fixed break, the shares of the way down and up to their neighbours at which the two new levels start: an even
# split, and three that leave one of them all but in place. The outermost level may fall all the way, to q = 0.
_SPLITS = ((0.3, 0.3), (0.7, 0.02), (0.05, 0.8), (0.02, 0.98))
_OUTERMOST_SPLITS = ((0.3, 0.3), (1, 0.02), (0.05, 0.8), (0.02, 0.98))


class Cut(NamedTuple):
    """A place on the plateau of x(q) that has `point.tilts[plateau]`, as a share of the way along it."""

    plateau: int
    share: float
    # The slope of f as x rises beyond the cut, or falls before it; and whether it is the first.
    gain: float = 0.0
    rises: bool = False


def ends(point: StepPoint) -> np.ndarray:
    """The plateaus lie between these overlaps."""
    return np.array([0, *point.overlaps, point.q_diag])


def with_cuts(point: StepPoint, cuts: list[Cut]) -> StepPoint:
    """The same x(q), with a level without weight at each cut. These are listed in the order of their overlaps."""
    plateaus, shares = np.array([cut[:2] for cut in cuts]).T
    plateaus, limits = plateaus.astype(int), ends(point)
    overlaps = np.insert(point.overlaps, plateaus, limits[plateaus] + shares * np.diff(limits)[plateaus])
    tilts, fixed = np.insert(point.tilts, plateaus, point.tilts[plateaus]), np.insert(point.fixed, plateaus, False)
    chi = point.chi * (1 - shares[-1] if plateaus[-1] > point.steps else 1)
    if plateaus[0] == 0:  # n/T stays outermost, and its copy is the new break
        fixed[: 1 + (plateaus == 0).sum()] = False
    return point.with_levels(overlaps, tilts[1:-1], fixed[1:-1], chi)


class Probe(NamedTuple):
    """A level without weight: its overlap less its average, its replicon, and the gain of its cut."""

    residual: float
    replicon: float
    gain: float


class Plateau:
    def __init__(self, point: StepPoint, index: int) -> None:
        self.point, self.index = point, index
        self.probe = functools.cache(self._probe)

    def _probe(self, share: float) -> Probe:
        cut = with_cuts(self.point, [Cut(self.index, share)])
        return _probes(cut, self.index, 1, self.index == 0)[0]

    def peak(self, low: float, high: float) -> Cut | None:
        """The best cut between two shares. There the level solves its own equation."""
        if low == 0 and self.probe(0).residual > -NO_FIELD:  # without a field, a level can lie at q = 0
            return Cut(self.index, 0.0, self.probe(0).gain, True)
        if not self.probe(low).residual < 0 <= self.probe(high).residual:
            return None
        share = brentq(lambda x: self.probe(x).residual, low, high, xtol=_SHARE_ROUNDING)
        return Cut(self.index, share, self.probe(share).gain, self.index == 0)


def _probes(cut: StepPoint, first: int, count: int, rises: bool) -> list[Probe]:
    """For the `count` new levels on one plateau, of which `first` is the outermost."""
    values, column = cut.values, cut.landscape.chi_column
    residuals = np.append(
        values.residuals[column + 1 :][: cut.steps], -cut.landscape.temperature * values.residuals[column]
    )
    slopes, levels = values.by_tilt, slice(first, first + count)
    gains = np.cumsum(slopes[first + count : first : -1])[::-1] if rises else -np.cumsum(slopes[levels])
    return list(map(Probe, residuals[levels], values.replicons[levels], gains))


class Scan(NamedTuple):
    """A plateau with some shares of it, the probes there, and whether their gains are those of a rise."""

    plateau: Plateau
    shares: np.ndarray
    probes: list[Probe]
    rises: bool


def scanned(point: StepPoint) -> Iterator[Scan]:
    k, limits = point.steps, ends(point)
    widths = np.append(np.diff(limits)[:-1], point.landscape.temperature * point.chi)
    is_open = (widths > _SHARE_ROUNDING * limits[-1]) & np.isfinite(point.tilts)
    last = np.flatnonzero(is_open)[-1:]
    shares = {j: _FINE if k < 2 or j in (0, *last) else _COARSE for j in np.flatnonzero(is_open).tolist()}
    if 0 in shares:
        shares[0] = np.append(0.0, shares[0])
    if k + 1 in shares:
        least = _ABOVE_LEAST_CHI * point.landscape.units.least_chi / point.chi
        if any(term.channel.is_hard for term in point.landscape.theory.patterns):
            least = max(least, _BEHIND_A_WALL * limits[-1] / widths[-1])
        shares[k + 1] = _FINE[least < 1 - _FINE]
        if point.landscape.tree.allows_freezing:
            shares[k + 1] = np.append(shares[k + 1], 1.0)
    shares = {j: x for j, x in shares.items() if len(x)}
    if not shares:
        return
    cut, before = with_cuts(point, [Cut(j, share) for j, own in shares.items() for share in own]), 0
    for j, own in shares.items():
        for rises, is_possible in ((True, j <= k), (False, j > 0 and point.fixed[j])):
            if is_possible:
                yield Scan(Plateau(point, j), own, _probes(cut, j + before, len(own), rises), rises)
        before += len(own)


def least_gain(point: StepPoint) -> float:
    """What rounding leaves of a slope of f in a tilt."""
    return _SLOPE_ROUNDING * float(point.values.magnitude * point.landscape.units.energy)


def are_splitting(point: StepPoint) -> np.ndarray:
    """For each step, whether f would rise if it were cut in the middle, as it does in a continuous part."""
    if not point.steps:
        return np.zeros(0, dtype=bool)
    steps = range(1, point.steps + 1)
    cut = with_cuts(point, [Cut(step, 0.5) for step in steps])
    slopes = np.array([_probes(cut, 2 * step - 1, 1, rises=True)[0].gain for step in steps])
    return (slopes > -least_gain(point)) & ~point.fixed[1:-1]


def has_field(point: StepPoint) -> bool:
    """Without one, a level can lie at q = 0."""
    return bool(point.overlaps[0] > 0 and Plateau(point, 0).probe(0).residual <= -NO_FIELD)


def upward_crossings(shares: np.ndarray, values: Sequence[float]) -> Iterator[tuple[float, float]]:
    """Pairs of shares between which the values turn positive. One that is lost in rounding has no sign."""
    signed = [
        (at, x >= 0 and at > 0) for at, x in zip(shares, values, strict=True) if abs(x) > _NO_SIGN or at in (0, 1)
    ]
    return ((low, high) for (low, before), (high, after) in itertools.pairwise(signed) if after and not before)


def peaks(scan: Scan) -> Iterator[Cut]:
    """The local maxima of the gain on an outer plateau, located exactly."""
    brackets = upward_crossings(scan.shares, [probe.residual for probe in scan.probes])
    return filter(None, itertools.starmap(scan.plateau.peak, brackets))


@functools.lru_cache(maxsize=16)
def gains(point: StepPoint) -> list[Cut] | None:
    """The best cut of each plateau on which f can rise, the best first. None if the recursion fails."""
    found, scans = [], list(scanned(point))
    for plateau, shares, probes, rises in scans:
        if not np.isfinite(slopes := [probe.gain for probe in probes]).all():
            return None
        found.append(Cut(plateau.index, shares[np.argmax(slopes)], max(slopes), rises))
    if all(cut.gain <= least_gain(point) for cut in found):  # right at a transition, the shares can straddle a peak
        found = [cut for scan in scans if scan.plateau.index in (0, point.steps + 1) for cut in peaks(scan)]
    return sorted((cut for cut in found if cut.gain > least_gain(point)), key=lambda cut: -cut.gain)


def split(point: StepPoint, cut: Cut) -> StepPoint:
    """With a step at the cut, as high as f keeps rising. The area under x(q), a stiff mode, stays if it can."""
    flat, j, tilts, column = with_cuts(point, [cut]), cut.plateau, point.tilts, point.landscape.chi_column
    reach = 3 * (abs(tilts[j]) + 1 / point.landscape.units.energy) / max(1 - cut.share, _LEAST_REST) ** 0.5
    below, above = np.concatenate([[0], np.diff(tilts), [0]])[j : j + 2]
    if not point.fixed[j]:
        height = min(min(below, reach) / (1 - cut.share), min(above, reach) / cut.share)
        changes, chi = height * np.array([cut.share - 1, cut.share]), 0.0
    elif not cut.rises:
        changes, chi = np.array([-min(below, max(tilts[j], reach / 3)), 0]), 0.0
    elif point.landscape.temperature or j < point.steps:
        changes, chi = np.array([0, above]), 0.0
    else:  # at T = 0 the last plateau has no width, and χ is its area
        chi = 0.0 if point.held[column] else -point.z[column]
        changes = np.array([0, point.z[column] / (flat.overlaps[-1] - flat.overlaps[-2])])
    heights = np.repeat(flat.tilts[None], len(_AMPLITUDES), axis=0)
    heights[:, j : j + 2] += _AMPLITUDES[:, None] * changes
    z = np.column_stack([np.tile(flat.z[: -flat.steps], (len(heights), 1)), heights[:, 1:-1]])
    z[:, column] += _AMPLITUDES * chi
    f = np.nan_to_num(point.landscape.evaluate(z).f, nan=-np.inf)
    best = np.append(f[1:] < f[:-1] - point.rounding, True).argmax()
    fixed = np.insert(point.fixed, j + 1 if cut.rises else j, False)
    return flat.with_levels(flat.overlaps, heights[best, 1:-1], fixed[1:-1], z[best, column])


def resampled(point: StepPoint, cuts: list[Cut]) -> StepPoint | None:
    """With one more step, by interpolation along a run of plateaus that all gain, as in a continuous part."""
    open_ = {cut.plateau for cut in cuts if not point.fixed[cut.plateau]}
    runs = [run for run in np.split(sorted(open_), 1 + np.flatnonzero(np.diff(sorted(open_)) > 1)) if len(run) > 1]
    if not runs:
        return None
    run = max(runs, key=len)
    first, last, count = run[0], run[-1], len(run)
    places = np.linspace(0, count, count + 2)
    overlaps = PchipInterpolator(np.arange(count + 1), point.overlaps[first - 1 : last + 1])(places)
    inner = point.tilts[first : last + 1]
    offset = 0 if inner[0] > 0 else inner[1] - 2 * inner[0]
    heights = PchipInterpolator(np.arange(count) + 0.5, np.log(inner + offset))((places[:-1] + places[1:]) / 2)
    return point.with_levels(
        np.concatenate([point.overlaps[: first - 1], overlaps[:-1], point.overlaps[last:]]),
        np.concatenate([point.tilts[1:first], np.exp(heights) - offset, point.tilts[last + 1 : -1]]),
        np.insert(point.fixed, first, False)[1:-1],
    )


def with_break(point: StepPoint, tilt: float) -> Iterator[StepPoint]:
    """Starts with one more break, which is fixed at this tilt."""
    level = min(max(int(np.searchsorted(point.tilts, tilt)) - 1, 0), point.steps)
    low, middle, high = ends(point)[level : level + 3]
    breaks, fixed = np.insert(point.tilts[1:-1], level, tilt), np.insert(point.fixed[1:-1], level, True)
    for down, up in _OUTERMOST_SPLITS if level == 0 else _SPLITS:
        pair = [middle - down * (middle - low), middle + up * (high - middle)]
        yield point.with_levels(
            np.concatenate([point.overlaps[:level], pair, point.overlaps[level + 1 :]]), breaks, fixed
        )
