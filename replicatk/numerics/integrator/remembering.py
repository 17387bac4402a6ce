"""The memories under Euler's and Heun's steps, which move them by a kick.

If the step follows a tolerance, that kick comes from the stored history. At a fixed step it comes from the model's own
ring of past signals.
"""

from replicatk.numerics.integrator.held import take_step
from replicatk.numerics.integrator.history import memories_at_node, store_step, weigh_node
from replicatk.numerics.integrator.run import Run
from replicatk.numerics.integrator.scales import evaluate
from replicatk.numerics.integrator.vectors import add, copy, fill, rescale, shift
from replicatk.numerics.portable import INFINITE, Vector

# A delay within this share of a step of a whole number of steps counts as that number.
WHOLE = 1e-9


def start_signals(run: Run) -> None:
    if len(run.memories) > 0:
        evaluate(run, run.t, run.y, run.base)
        copy(run.signals[0], run.base)
        fill(run.signals[1], 0.0)


def predict_memories(run: Run, dt: float) -> None:
    """The kick of a memory is its change over the step, if its signal goes on in a straight line."""
    copy(run.slopes[0][: run.size][run.moving :], run.signals[0][run.moving :])
    shift(run.slopes[1][: run.size][run.moving :], run.signals[0][run.moving :], dt, run.signals[1][run.moving :])
    weigh_node(run, run.trapezoid, 1, dt, dt)
    memories_at_node(run, 1, run.slopes, run.kick)
    add(run.kick[run.moving :], -1.0, run.y[run.moving :])


def correct_memories(run: Run, dt: float) -> None:
    """With the signals that the step has met at its two ends."""
    memories_at_node(run, 1, run.slopes, run.y)
    store_step(run, run.trapezoid, run.dt)
    if run.has_jumped or run.t >= run.horizon or dt < run.dt / 4:  # the signals may have jumped, or be all noise
        start_signals(run)
        return
    last, trend = run.signals[0][run.moving :], run.signals[1][run.moving :]
    copy(last, run.slopes[1][run.moving :])
    shift(trend, last, -1.0, run.slopes[0][run.moving :])
    rescale(trend, 1 / dt)


def arrival(run: Run, delay: float) -> float:
    """After what share of the coming fixed step the start of a signal comes through this delay, or infinity."""
    share = delay / run.dt - run.steps
    if share > 1 + WHOLE or (share <= WHOLE and run.steps > 0):
        return INFINITE
    return 1.0 if share > 1 - WHOLE else share


def add_arrivals(run: Run, after: float, until: float, factor: float, out: Vector) -> float:
    """Add a multiple of the jumps that arrive in this range of shares, and give the share of the next one."""
    following = INFINITE
    for k in range(len(run.memories)):
        memory = run.memories[k]
        for delay in range(len(memory.delays)):
            share = arrival(run, memory.delays[delay])
            if share > until:
                following = min(following, share)
            elif share > after:
                values = out[memory.start : memory.start + memory.size]
                add(values, factor * memory.delay_masses[delay], run.signals[0][memory.start :])
    return following


def step_in_pieces(run: Run, dt: float, before: float, share: float, kick: Vector, y: Vector) -> None:
    """Go from one share of the coming step to a later one, with the kick between the two.

    A signal starts with a jump, which a pure delay passes on. A fixed step of Heun's across that would be of first
    order, so it goes in pieces.
    """
    place = add_arrivals(run, before, before, 0.0, y) if run.ring_length > 0 and run.is_second_order else INFINITE
    if place == INFINITE:
        take_step(run, run.t + before * dt, (share - before) * dt, kick, y)
        return
    steady, piece, reached = run.base[: run.size], run.response[: run.size], before
    shift(steady, run.zeros, 1 / (share - before), kick)
    add_arrivals(run, 0.0, 1.0, -1.0, steady)
    while reached < share:
        end = min(place, share)
        shift(piece, run.zeros, end - reached, steady)
        take_step(run, run.t + reached * dt, (end - reached) * dt, piece, y)
        place = add_arrivals(run, reached, end, 1.0, y)
        reached = end
