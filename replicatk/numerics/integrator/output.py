"""Recording the observables."""

from replicatk.numerics.integrator.run import EPSILON, FINISHED, Run
from replicatk.numerics.integrator.vectors import add, copy, rescale
from replicatk.numerics.portable import Vector, each, real


def record(run: Run, y: Vector) -> None:
    """Fill the next row of the records from the state at its time."""
    time, row = real(run.times[run.row]), run.records[run.row]
    run.model.observe(time, y, run.q, row)
    run.row += 1
    if run.row < len(run.times):
        return
    run.status = FINISHED
    copy(run.final, y)
    if len(run.blur) > 0:
        # A move far above rounding, and a linear response to it, show what rounding itself does.
        nudged, signs = run.nudged, run.signs
        for i in each(run.size):
            nudged[i] = y[i] * (1 + 1e-9 * signs[i])
        run.model.observe(time, nudged, run.q, run.blur)
        add(run.blur, -1.0, row)
        rescale(run.blur, EPSILON / 1e-9)


def leave_trail(run: Run) -> None:
    """Record the end of a step for a caller who checks each one."""
    if len(run.trail) > 0:
        run.model.observe(real(run.t), run.y, run.q, run.trail[run.trail_count])
        run.trail_times[run.trail_count] = run.t
        run.trail_count += 1
