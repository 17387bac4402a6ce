"""One step of Radau IIA collocation, which is stable however stiff the equations are.

The slopes K at the nodes solve K = f(y + h·A·K). They are found by sweeps through the nodes, in one of two ways.

- COLLOCATION takes each new slope as it comes. That converges unless something is stiff, so the held scalars q(y) are
  unknowns of their own, and each sweep ends with a step of Newton's in them. A coefficient such as u(y·y − N) then
  costs nothing, however large it is.
- NEWTON solves a linear system with the Jacobian at each node, which takes any stiffness.

A memory is the integral of its signal against a kernel, where an ordinary variable is the integral of its rate. So
only the weights differ that turn its slopes into its values.
"""

from replicatk.numerics.integrator.elimination import factorise, solve
from replicatk.numerics.integrator.history import memories_at_node, weigh_node
from replicatk.numerics.integrator.jacobian import hold_scalars, measure_feedback
from replicatk.numerics.integrator.krylov import solve_shifted
from replicatk.numerics.integrator.run import NEWTON, Run, Tableau
from replicatk.numerics.integrator.scales import evaluate, relative_size, set_scales, set_units
from replicatk.numerics.integrator.vectors import add, combine, copy, fill, shift
from replicatk.numerics.portable import INFINITE, Matrix, Vector, each, is_finite, real, serial

# What the sweeps leave undone adds up from step to step, so it is kept to this share of the tolerance.
_SWEEP_SHARE = 0.2
_MOST_SWEEPS = 24


def slope_weights(method: Tableau, theta: float, out: Vector) -> None:
    """The weights that give the polynomial through the nodes, at the share θ of the step."""
    fill(out, 0.0)
    power = 1.0
    for degree in range(len(method.dense)):
        add(out[: len(method.nodes)], (degree + 1) * power, method.dense[degree])
        power *= theta


def interpolate_scalars(run: Run, out: Vector) -> None:
    """The held scalars from `run.weights`. Differences keep the last digits, which a stiff coefficient magnifies."""
    last, scalars = run.radau.last, run.scalars
    fill(out, 0.0)
    for row in range(1, last):
        weight = run.weights[row]
        for k in each(len(out)):
            out[k] += weight * (scalars[row, k] - scalars[last, k])
    add(out, 1.0, scalars[last])


def predict_slopes(run: Run, h: float) -> None:
    """Continue the polynomial of the last trial, unless it is too short or too long to be a guide."""
    method, last = run.radau, run.radau.last
    is_guided = h < 8 * run.guide_length and 8 * h > run.guide_length
    for row in range(1, last + 1):
        if is_guided:
            slope_weights(method, (run.t + method.nodes[row] * h - run.guide_start) / run.guide_length, run.weights)
            combine(run.slopes[last + row][: run.size], run.zeros, 1.0, run.weights, run.slopes, last + 1)
            interpolate_scalars(run, run.scalars[last + row])
    for row in range(1, last + 1):
        source = last + row if is_guided else 0
        copy(run.slopes[row][: run.size], run.slopes[source])
        copy(run.scalars[row], run.scalars[source])


@serial
def newton_matrix(out: Matrix, method: Tableau, feedback: Matrix, held: Vector, h: float) -> None:
    """1 − h·A ⊗ feedback, for the scalars at all nodes."""
    count = len(held)
    for i in range(method.last * count):
        for j in range(method.last * count):
            coupling = method.matrix[1 + i // count, 1 + j // count] * feedback[j % count, i % count]
            out[i, j] = (1.0 if i == j else 0.0) - h * coupling * held[i % count]


def stage_value(run: Run, h: float, row: int, rows: int) -> None:
    """The state at a node, into `run.trial`. The rows after the slopes hold their changes in the present sweep."""
    combine(run.trial, run.y_before, h, run.radau.matrix[row], run.slopes, rows)
    memories_at_node(run, row, run.slopes, run.trial)


def sweep(run: Run, h: float, goal: float, is_first: bool) -> bool:
    """Improve each slope in turn. Says whether all linear systems were solved."""
    method, last = run.radau, run.radau.last
    for row in range(1, last + 1):
        time, change = run.t + method.nodes[row] * h, run.slopes[last + row][: run.size]
        stage_value(run, h, row, last + row)
        hold_scalars(run, run.scalars[row])
        evaluate(run, time, run.trial, run.base)
        shift(change, run.base, -1.0, run.slopes[row])
        copy(run.slopes[row][run.size :], run.base[run.size :])
        if run.method == NEWTON and h * relative_size(run, change) > 0.1 * goal * run.laxity:
            fill(change[run.moving :], 0.0)
            if not solve_shifted(
                run, time, run.trial, h * method.matrix[row, last + row], change, is_first and row == 1
            ):
                return False
            shift(change[run.moving :], run.base[run.moving : run.size], -1.0, run.slopes[row][run.moving :])
    for row in range(1, last + 1):
        add(run.slopes[row][: run.size], 1.0, run.slopes[last + row])
    return True


def correct_scalars(run: Run, h: float) -> None:
    """Newton's step in the held scalars, along the directions in which they push."""
    method, last, count = run.radau, run.radau.last, len(run.q)
    for row in range(1, last + 1):
        stage_value(run, h, row, last + 1)
        run.model.collect(real(run.t + method.nodes[row] * h), run.trial, run.collected, run.collected)
        residual, collected, scalars, held = run.residual[(row - 1) * count :], run.collected, run.scalars, run.held
        for k in each(count):
            residual[k] = held[k] * (collected[k] - scalars[row, k])
    solve(run.newton, run.pivots, last * count, run.residual)
    for row in range(1, last + 1):
        correction = run.residual[(row - 1) * count :]
        add(run.scalars[row], 1.0, correction)
        for k in range(count):
            if run.held[k]:
                add(run.slopes[row][: run.size], correction[k], run.directions[k])
                add(run.slopes[last + row][: run.size], correction[k], run.directions[k])


def converge(run: Run, h: float) -> bool:
    """Sweep until the slopes have settled. `run.contraction` is the factor by which a sweep shrinks their error."""
    last, goal = run.radau.last, max(_SWEEP_SHARE * run.tolerance, 1e-15)
    previous, first = INFINITE, 0.0
    run.contraction = 0.0
    for iteration in range(_MOST_SWEEPS):
        if not sweep(run, h, goal, iteration == 0):
            return False
        if run.held_count:
            correct_scalars(run, h)
        if iteration == 0:
            stage_value(run, h, last, last + 1)
            set_scales(run, run.trial, run.slopes[last], h)
            set_units(run)
        change = 0.0
        for row in range(1, last + 1):
            change += h * relative_size(run, run.slopes[last + row]) / last
        if not is_finite(change):
            return False
        if iteration == 0:
            first = change
        else:
            run.contraction = (change / first) ** (1 / iteration)
        is_rounding = change < min(1e-12, run.tolerance) and change > previous / 2
        # What is left is the sum of a geometric series.
        left = change if iteration == 0 else change * min(1.0, 2 * change / previous)
        # A run with a short reach is after modes too small to be seen, so the change must also fall against itself.
        has_fallen = change <= first * (2 * run.reach) ** 6 or change > previous / 2
        if (left <= goal and has_fallen) or is_rounding:
            return True
        # With the Jacobian, the sweeps clear the stiff modes of one node after another.
        if iteration > (last if run.method == NEWTON else 2) and run.contraction > 0.8:
            return False
        previous = change
    return False


def collocation_step(run: Run, h: float) -> float:
    """Leave the new state in `run.trial`, and give the error as a multiple of the tolerance."""
    method, last = run.radau, run.radau.last
    predict_slopes(run, h)
    for row in range(1, last + 1):
        weigh_node(run, method, row, method.nodes[row] * h, h)
    if run.held_count:
        hold_scalars(run, run.scalars[0])
        if run.failures == 0:
            measure_feedback(run, run.y)
        newton_matrix(run.newton, method, run.feedback, run.held, h)
        factorise(run.newton, run.pivots, last * len(run.q))
    run.guide_start, run.guide_length = run.t, 0.0
    has_converged = converge(run, h)
    if run.method == NEWTON:  # with exact linear systems the sweeps would contract faster than this
        run.laxity = max(1e-7, run.laxity / 30) if run.contraction > 0.6 else min(1.0, 1.5 * run.laxity)
    if not has_converged:
        return INFINITE
    run.guide_length = h
    stage_value(run, h, last, last + 1)
    set_scales(run, run.trial, run.slopes[last], h)
    combine(run.nudged, run.zeros, h, method.errors[0], run.slopes, last + 1)
    return relative_size(run, run.nudged) / run.tolerance
