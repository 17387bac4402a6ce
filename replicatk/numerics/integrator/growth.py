"""The modes of the Jacobian J that grow, which the long steps of an implicit method would damp."""

from replicatk.numerics.integrator.elimination import factorise, solve
from replicatk.numerics.integrator.jacobian import seed_probe
from replicatk.numerics.integrator.krylov import extend_basis, shifted_transpose
from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.scales import evaluate
from replicatk.numerics.integrator.vectors import combine, copy, fill, length, rescale
from replicatk.numerics.portable import each, log, sqrt

# The dimensions in which a growing mode is looked for.
_SEARCHED = 10
# Growth below this share of the fastest rate is taken for the error of the products with J.
_SLOWEST = 1e-10


def span_probe(run: Run) -> int:
    """Build a Krylov space of J at the present state from the probe, and give its dimension."""
    evaluate(run, run.t, run.y, run.base)
    copy(run.basis[0], run.probes[0])
    seed_probe(run, run.basis[0])
    size, norm = 0, 0.0
    while size < min(_SEARCHED, run.size):
        rest = extend_basis(run, run.t, run.y, 0.0, size)
        norm = max(norm, length(run.hessenberg[size]))
        size += 1
        if rest <= _SLOWEST * norm:  # the space is closed
            break
    return size


def propagate(run: Run, size: int, step: float, duration: float) -> float:
    """Leave a multiple of exp(J·time) in `run.small`, for a time beyond the duration. Gives its rate of growth.

    One step of the trapezoidal rule, which adds no growth of its own, is squared again and again.
    """
    column = run.solution[:size]
    shifted_transpose(run.other_small, run.hessenberg, -step / 2, size)
    factorise(run.other_small, run.pivots, size)
    for j in range(size):
        fill(column, 0.0)
        column[j] = 2.0
        solve(run.other_small, run.pivots, size, column)
        for i in range(size):
            run.small[i, j] = column[i] - (1.0 if i == j else 0.0)
    time, logarithm = step, 0.0
    while time < duration:
        largest_row = 1e-300
        for i in range(size):
            combine(run.other_small[i][:size], run.zeros, 1.0, run.small[i], run.small, size)
            largest_row = max(largest_row, length(run.other_small[i][:size]))
        for i in range(size):
            copy(run.small[i][:size], run.other_small[i])
            rescale(run.small[i][:size], 1 / largest_row)
        time, logarithm = 2 * time, 2 * logarithm + log(largest_row)
    return logarithm / time


def surviving_modulus(run: Run, size: int) -> float:
    """After `propagate` only one mode is left, or a pair of them. J² multiplies either by λ²."""
    before, after = 0.0, 0.0
    vector, product = run.weights[:size], run.solution[:size]
    for column in range(size):
        for i in each(size):
            vector[i] = run.small[i, column]
        before = max(before, length(vector))
        for _ in range(2):
            combine(product, run.zeros, 1.0, vector, run.hessenberg, size)
            copy(vector, product)
        after = max(after, length(vector))
    return sqrt(after / before)


def growth_rate(run: Run, h: float) -> float:
    """|λ| for the mode of J that grows fastest, or 0 if none grows as far as a step h can feel it.

    An implicit method damps every mode that grows or turns fast against its step, even one that should grow.
    """
    size, norm = span_probe(run), 0.0
    for k in range(size):
        norm = max(norm, length(run.hessenberg[k]))
    if norm * h < 0.1:
        return 0.0
    # Over the whole run, and over many steps, a passing growth does not count.
    ahead = run.times[len(run.times) - 1] - run.t
    rate = propagate(run, size, 0.1 / norm, 1000 * max(h, ahead))
    if rate < _SLOWEST * norm or rate * ahead < 0.1:
        return 0.0
    return max(rate, surviving_modulus(run, size))
