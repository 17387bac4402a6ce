"""One level of Parisi's recursion, compiled: ψ_out(h) = (1/y) ln ∫Dz exp(y ψ(h + σz)), for ψ given on panels."""

import math

import numba
import numpy as np

_MAX_NODES = 1 << 13
# Taylor coefficients of (exp(−t) − 1 + t)/t², from the highest down.
_SERIES = np.array([(-1.0) ** j / math.factorial(j + 2) for j in reversed(range(18))])
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


@_compiled
def _windows(edges: np.ndarray, outline: np.ndarray, h: float, s: float, cutoff: float, z: np.ndarray) -> None:
    """For each panel, the range of z in which the weight counts, and how far its logarithm falls across that.

    `outline` has a concave parabola about the middle of each panel, as its value, slope and curvature, and then the
    least and the most by which yψ exceeds it. On a panel the weight thus lies between two Gaussians.
    """
    top = -np.inf
    for is_known in (False, True):
        for w in range(len(outline)):
            value, slope, curvature, least, most = outline[w, :5]
            low, high, offset = (edges[w] - h) / s, (edges[w + 1] - h) / s, h - (edges[w] + edges[w + 1]) / 2
            precision = 1 - curvature * s * s
            centre = s * (slope + curvature * offset) / precision
            peak = value + offset * (slope + curvature * offset / 2) + precision * centre**2 / 2
            if is_known:
                reach = math.sqrt(2 * max(peak + most - top + cutoff, 0.0) / precision)
                z[w, 0], z[w, 1] = max(low, centre - reach), min(high, centre + reach)
                z[w, 2] = precision * abs((z[w, 1] - centre) ** 2 - (z[w, 0] - centre) ** 2) / 2
            elif high > low:
                top = max(top, peak + least - precision * (min(max(centre, low), high) - centre) ** 2 / 2)


@_compiled
def convolve(
    edges: np.ndarray,
    coefficients: np.ndarray,
    outline: np.ndarray,
    jumps: np.ndarray,
    tilts: np.ndarray,
    deviations: np.ndarray,
    row: np.ndarray,
    fields: np.ndarray,
    rule: np.ndarray,
    cutoff: float,
) -> tuple[np.ndarray, np.ndarray]:
    """At each field: ψ_out, its slope in y and the mean of the δ peaks of ψ″; and the mean of each basis polynomial.

    ψ has Chebyshev `coefficients` on each panel, and ψ′ has `jumps` at their left edges. The last column of `outline`
    bounds |yψ″|. The fields in `fields[p]` belong to the function in `row[p]`.
    """
    panels, degree = coefficients.shape[1:]
    results, means = np.full((3, *fields.shape), np.nan), np.zeros((*fields.shape, panels, degree))
    window, first = np.empty((panels, 3)), np.zeros(panels + 1, dtype=np.int64)
    basis, (psi, logs, weight) = np.empty((degree, _MAX_NODES)), np.empty((3, _MAX_NODES))
    for p in range(fields.shape[0]):
        r = row[p]
        y, s = tilts[r], deviations[r]
        for i in range(fields.shape[1]):
            h, count = fields[p, i], 0
            _windows(edges[r], outline[r], h, s, cutoff, window)
            for w in range(panels):
                low, width = window[w, 0], window[w, 1] - window[w, 0]
                stiffness = math.sqrt(1 + s * s * outline[r, w, 5])
                needed = max(width * stiffness * 3.6 / degree, min(window[w, 2] / 20, 2.0)) if width > 0 else 0.0
                if not count + (needed + 1) * degree < _MAX_NODES:
                    count = 0
                    break
                pieces, half = math.ceil(needed), (edges[r, w + 1] - edges[r, w]) / 2
                for piece in range(pieces):
                    for j in range(degree):
                        z = low + width / pieces * (piece + (1 + rule[0, j]) / 2)
                        logs[count + j], weight[count + j] = -z * z / 2, width / pieces / 2 * rule[1, j]
                        basis[1, count + j] = (h - edges[r, w] - half + s * z) / half
                    count += degree
                first[w + 1] = count
            if count == 0:
                continue

            t = basis[1]
            for j in range(count):
                basis[0, j], psi[j] = 1.0, 0.0
            for d in range(2, degree):
                new, last, before = basis[d], basis[d - 1], basis[d - 2]
                for j in range(count):
                    new[j] = 2 * t[j] * last[j] - before[j]
            for w in range(panels):
                part = psi[first[w] : first[w + 1]]
                for d in range(degree if len(part) else 0):
                    polynomial, c = basis[d, first[w] : first[w + 1]], coefficients[r, w, d]
                    for j in range(len(part)):
                        part[j] += c * polynomial[j]

            top, lowest, highest, total, mean = -np.inf, np.inf, -np.inf, 0.0, 0.0
            for j in range(count):
                logs[j] += y * psi[j]
                top, lowest, highest = max(top, logs[j]), min(lowest, psi[j]), max(highest, psi[j])
            for j in range(count):
                weight[j] *= math.exp(logs[j] - top)
            for j in range(count):
                total += weight[j]
                mean += weight[j] * (psi[j] - lowest)
            mean = lowest + mean / total
            if abs(y) * (highest - lowest) < 2:  # the plain logarithm cancels, but ⟨exp(−y(ψ − mean))⟩ − 1 does not
                spread = 0.0
                for j in range(count):
                    excess, series = psi[j] - mean, 0.0
                    for d in range(18):
                        series = series * y * excess + _SERIES[d]
                    spread += weight[j] * excess * excess * series
                growth = y * y * spread / total
                by_tilt = spread / total * (math.log1p(growth) / growth if growth > 0 else 1.0)
            else:
                by_tilt = (mean - (top + math.log(total / math.sqrt(2 * math.pi))) / y) / y

            peaks = 0.0
            for w in range(panels):
                part = weight[first[w] : first[w + 1]]
                for d in range(degree if len(part) else 0):
                    polynomial, moment = basis[d, first[w] : first[w + 1]], 0.0
                    for j in range(len(part)):
                        moment += part[j] * polynomial[j]
                    means[p, i, w, d] = moment / total
                if jumps[r, w] != 0:
                    at_edge = 0.0
                    for d in range(degree):
                        at_edge += coefficients[r, w, d] * (1 - 2 * (d % 2))
                    peaks += jumps[r, w] * math.exp(y * at_edge - ((edges[r, w] - h) / s) ** 2 / 2 - top)
            results[0, p, i], results[1, p, i], results[2, p, i] = mean - y * by_tilt, by_tilt, peaks / (s * total)
    return results, means
