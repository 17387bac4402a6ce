"""Which pattern a trajectory is at, and when it moves on."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

# An excursion that comes back is a flicker, unless its overlap led by this share.
_LEAD = 0.2
# No pattern is recalled while the largest overlap is below this share of its usual height.
_FAINT = 0.3
# The usual height is this quantile of the last of so many parts of a run, so a fading rotation is followed to its end.
_USUAL_HEIGHT, _PARTS_OF_A_RUN = 0.9, 4
# A stay is brief below this share of the usual length. That is the upper quartile, since brief stays may be the most.
_BRIEF, _USUAL_LENGTH = 0.25, 0.75
# Uneven points magnify any roughness, so the logarithms of their spacings must differ by less than this.
_UNEVEN = 1
# The degrees of an interpolating polynomial, each with the relative roughness of the points that it can bear.
_DEGREES = {11: 1e-6, 7: 1e-3}
# A leading coefficient below this share of the largest is rounding, and would spoil the other roots.
_ROUNDING = 1e-14


class Visit(NamedTuple):
    pattern: int
    sign: int
    # When its overlap passes that of the pattern before. The first visit starts with the run.
    start: float
    peak: float
    # 1 minus what is left of the previous overlap at the peak, as a share of the peak.
    sharpness: float


class _Stay(NamedTuple):
    state: int
    first: int
    last: int


def visits(times: np.ndarray, overlaps: np.ndarray, floor: float) -> list[Visit]:
    """A pattern or its negative is visited while its overlap is the largest, and above the `floor` of the noise."""
    signed, count = np.hstack([overlaps, -overlaps]), overlaps.shape[1]
    found: list[Visit] = []
    stays = _stays(signed, floor)
    for before, stay in zip([None, *stays], stays, strict=False):
        own = signed[:, stay.state]
        row = stay.first + int(own[stay.first : stay.last + 1].argmax())
        when, peak = _peak(times, own, row)
        start, sharpness = float(times[stay.first]), np.nan
        if before is not None:
            start = _crossing(times, own - signed[:, before.state], before.last, stay.first)
            previous = _interpolant(times, signed[:, before.state], row)
            sharpness = 1 - float(previous(when) if previous else signed[row, before.state]) / peak
        found.append(Visit(stay.state % count, 1 if stay.state < count else -1, start, peak, sharpness))
    return found


def _stays(signed: np.ndarray, floor: float) -> list[_Stay]:
    height = signed.max(axis=1)
    late = height[-max(2, len(height) // _PARTS_OF_A_RUN) :]
    rows = np.flatnonzero(height > max(floor, _FAINT * np.quantile(late, _USUAL_HEIGHT)))
    if not len(rows):
        return []
    leaders = signed[rows].argmax(axis=1)
    stays: list[_Stay] = []
    for part in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(leaders)) + 1):
        stay = _Stay(int(leaders[part[0]]), int(rows[part[0]]), int(rows[part[-1]]))
        if len(stays) > 1 and stays[-2].state == stay.state:
            during = signed[stays[-1].first : stays[-1].last + 1]
            if (during[:, stay.state] > (1 - _LEAD) * during[:, stays[-1].state]).all():
                stays.pop()
                stay = stay._replace(first=stays.pop().first)
        stays.append(stay)
    return _without_mixtures(stays, signed)


def _without_mixtures(stays: list[_Stay], signed: np.ndarray) -> list[_Stay]:
    """A transition may pass through a mixture, in which some pattern leads briefly and barely."""
    lengths = np.array([stay.last - stay.first + 1 for stay in stays])
    brief = _BRIEF * np.quantile(lengths, _USUAL_LENGTH)
    kept: list[_Stay] = []
    for stay, length in zip(stays, lengths, strict=True):
        second, best = np.sort(signed[stay.first : stay.last + 1])[:, -2:].T
        is_inner = stay is not stays[0] and stay is not stays[-1]
        if is_inner and length < brief and (second > (1 - _LEAD) * best).all():
            continue
        if kept and kept[-1].state == stay.state:
            kept[-1] = kept[-1]._replace(last=stay.last)
        else:
            kept.append(stay)
    return kept


def _interpolant(times: np.ndarray, values: np.ndarray, row: int) -> Polynomial | None:
    """The polynomial through the points around a row, if they are smooth enough to have one."""
    for degree, roughness in _DEGREES.items():
        first = min(max(row - degree // 2, 0), len(times) - degree - 1)
        x, y = times[first : first + degree + 1], values[first : first + degree + 1]
        if first >= 0 and np.ptp(np.log(np.diff(x))) < _UNEVEN:
            misfit = np.abs(Polynomial.fit(x, y, degree - 2)(x) - y).max()
            if misfit <= roughness * np.ptp(y):
                return Polynomial.fit(x, y, degree)
    return None


def _roots(polynomial: Polynomial, low: float, high: float) -> np.ndarray:
    roots = polynomial.trim(_ROUNDING * np.abs(polynomial.coef).max()).roots()
    return roots.real[(roots.imag == 0) & (roots.real >= low) & (roots.real <= high)]


def _crossing(times: np.ndarray, lead: np.ndarray, behind: int, ahead: int) -> float:
    row = behind + int(np.flatnonzero(lead[behind:ahead] <= 0)[-1])
    polynomial = _interpolant(times, lead, row)
    roots = _roots(polynomial, times[row], times[row + 1]) if polynomial else np.empty(0)
    return float(roots[0] if len(roots) else np.interp(0, lead[row : row + 2], times[row : row + 2]))


def _peak(times: np.ndarray, values: np.ndarray, row: int) -> tuple[float, float]:
    if (polynomial := _interpolant(times, values, row)) is None:
        return float(times[row]), float(values[row])
    low, high = times[max(row - 1, 0)], times[min(row + 1, len(times) - 1)]
    when = max([times[row], *_roots(polynomial.deriv(), low, high)], key=polynomial)
    return float(when), float(polynomial(when))
