"""Arithmetic on whole vectors. The length is that of `out`. It must not overlap the others, or no loop vectorises."""

from replicatk.numerics.portable import Matrix, Vector, dot, each, sqrt


def fill(out: Vector, value: float) -> None:
    for i in each(len(out)):
        out[i] = value


def copy(out: Vector, x: Vector) -> None:
    for i in each(len(out)):
        out[i] = x[i]


def rescale(out: Vector, factor: float) -> None:
    for i in each(len(out)):
        out[i] = factor * out[i]


def add(out: Vector, factor: float, x: Vector) -> None:
    """out += factor·x."""
    for i in each(len(out)):
        out[i] += factor * x[i]


def shift(out: Vector, base: Vector, factor: float, x: Vector) -> None:
    """out = base + factor·x."""
    for i in each(len(out)):
        out[i] = base[i] + factor * x[i]


def combine(out: Vector, base: Vector, factor: float, weights: Vector, rows: Matrix, count: int) -> None:
    """out = base + factor·Σ weights[j]·rows[j] over j < count. Four rows share each pass through `out`."""
    last = count - 1
    for first in range(0, count, 4):
        x0, x1 = rows[first], rows[min(first + 1, last)]
        x2, x3 = rows[min(first + 2, last)], rows[min(first + 3, last)]
        w0 = factor * weights[first]
        w1 = factor * weights[first + 1] if first + 1 < count else 0.0
        w2 = factor * weights[first + 2] if first + 2 < count else 0.0
        w3 = factor * weights[first + 3] if first + 3 < count else 0.0
        if first == 0:
            for i in each(len(out)):
                out[i] = base[i] + (w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i])
        else:
            for i in each(len(out)):
                out[i] += w0 * x0[i] + w1 * x1[i] + w2 * x2[i] + w3 * x3[i]


def length(x: Vector) -> float:
    """The Euclidean length, also where the squares would overflow or underflow."""
    square = dot(x, x, 1.0)
    if square > 1e-280 and square < 1e280:
        return sqrt(square)
    factor = 1e-160 if square > 1 else 1e160
    return sqrt(dot(x, x, factor)) / factor


def root_mean_square(x: Vector) -> float:
    return length(x) / sqrt(float(len(x)))
