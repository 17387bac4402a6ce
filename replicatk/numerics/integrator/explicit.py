"""One step of an explicit Runge-Kutta pair."""

from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.scales import evaluate, relative_size, set_scales
from replicatk.numerics.integrator.vectors import combine
from replicatk.numerics.portable import is_finite, sqrt


def explicit_stages(run: Run, h: float, first: int, last: int) -> None:
    """Fill these rows of the slopes, for a step from `y_before`. `run.trial` is left with the last stage."""
    method = run.pair
    for row in range(first, last + 1):
        combine(run.trial, run.y_before, h, method.matrix[row], run.slopes, row)
        evaluate(run, run.t_before + method.nodes[row] * h, run.trial, run.slopes[row])


def explicit_step(run: Run, h: float) -> float:
    """Leave the new state in `run.trial`, and give the error as a multiple of the tolerance."""
    method = run.pair
    explicit_stages(run, h, 1, method.last)
    set_scales(run, run.trial, run.slopes[method.last], h)
    combine(run.nudged, run.zeros, h, method.errors[0], run.slopes, method.last + 1)
    error = relative_size(run, run.nudged)
    if len(method.errors) > 1 and error > 0 and is_finite(error):
        # Dormand and Prince's method of order 8 extrapolates its error from two estimates, of orders 5 and 3.
        combine(run.nudged, run.zeros, h, method.errors[1], run.slopes, method.last + 1)
        ratio = 0.1 * relative_size(run, run.nudged) / error
        error = error / sqrt(1 + ratio * ratio)
    return error / run.tolerance
