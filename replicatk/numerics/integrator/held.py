"""A noisy step in which stiff collective scalars are held constant, at values that are solved for.

A scalar that is far faster than all else would otherwise set the step. Each held value is a mean of the scalar before
and after the step, and Broyden's method finds them.
"""

from replicatk.numerics.integrator.elimination import factorise, solve
from replicatk.numerics.integrator.jacobian import hold_scalars
from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.vectors import add, copy, fill, rescale
from replicatk.numerics.portable import INFINITE, NOT_A_NUMBER, Matrix, Vector, dot, each, exp, maximum, real, serial

_MOST_ITERATIONS = 80


@serial
def weigh_held(weights: Vector, jacobian: Matrix, feedback: Matrix, held: Vector, dt: float) -> None:
    """The weight of the end makes the step exact for a linear scalar. It is ½ for a slow one, and 1 for a stiff one."""
    for i in range(len(held)):
        z = -feedback[i, i] * dt
        weights[i] = 1 / (1 - exp(-z)) - 1 / z if z > 1e-3 else 0.5
        for j in range(len(held)):
            jacobian[i, j] = (1.0 if i == j else 0.0) - weights[i] * dt * feedback[j, i] * held[i] * held[j]


def take_step(run: Run, start: float, dt: float, kick: Vector, y: Vector) -> None:
    """Move y in place."""
    if run.held_count == 0:
        run.model.step(start, dt, y, run.q, kick, run.slopes)
        return
    count, held, jacobian = len(run.q), run.held, run.other_small
    first, values, weights, move = run.scalars[0], run.scalars[1], run.scalars[2], run.scalars[3]
    residual, last_residual, after = run.scalars[4], run.scalars[5], run.collected
    before, sizes = run.y_before, run.scalar_sizes
    copy(before, y)
    run.model.collect(real(start), before, first, first)
    copy(values, first)
    weigh_held(weights, jacobian, run.feedback, held, dt)
    last_square = INFINITE
    for _ in range(_MOST_ITERATIONS):
        hold_scalars(run, values)
        copy(y, before)
        run.model.step(start, dt, y, run.q, kick, run.slopes)
        run.model.collect(real(start + dt), y, after, after)
        for k in each(count):
            residual[k] = held[k] * (values[k] - first[k] - weights[k] * (after[k] - first[k]))
            after[k] = residual[k] / maximum(abs(first[k]), sizes[k])
        square = dot(residual, residual, 1.0)
        if dot(after, after, 1.0) <= 1e-16:
            fill(run.q, NOT_A_NUMBER)
            return
        if last_square < INFINITE:
            if not square < 2 * last_square:  # a steep confinement overshoots
                rescale(move, 0.5)
                add(values, -1.0, move)
                continue
            for k in range(count):
                row = jacobian[k][:count]
                add(row, (residual[k] - last_residual[k] - dot(row, move, 1.0)) / dot(move, move, 1.0), move)
        for k in range(count):
            copy(run.small[k][:count], jacobian[k])
        copy(last_residual, residual)
        copy(move, residual)
        factorise(run.small, run.pivots, count)
        solve(run.small, run.pivots, count, move)
        rescale(move, -1.0)
        add(values, 1.0, move)
        last_square = square
    fill(y, NOT_A_NUMBER)
