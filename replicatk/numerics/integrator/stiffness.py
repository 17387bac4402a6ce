"""Which stepper to use, and how long a step the fastest modes allow.

The error of a step shows only the modes that the state holds. One that is too small to see may still grow, so the step
is also held against the spectrum of the Jacobian. If that limit binds for long, a stiffer method gets a try. It keeps
its place as long as it needs fewer evaluations of the rates than the one before it did.
"""

from replicatk.numerics.integrator.growth import growth_rate
from replicatk.numerics.integrator.jacobian import fastest_rate, fastest_scalar, hold_all_scalars, hold_faster_than
from replicatk.numerics.integrator.run import COLLOCATION, EXPLICIT, NEWTON, Run, Tableau
from replicatk.numerics.integrator.scales import relative_size, set_units
from replicatk.numerics.integrator.vectors import shift
from replicatk.numerics.portable import INFINITE

# The spectrum is probed again after this many steps, or once the step has doubled.
_PROBE_GAP = 24
# A try costs up to a few hundred evaluations, so it is made only if this many are still to come.
_WORTH_A_TRY = 1500.0
# A step of collocation costs about as much as this many explicit ones.
_DEARER = 6.0


def tableau_in_use(run: Run) -> Tableau:
    return run.pair if run.method == EXPLICIT else run.radau


def probe_spectrum(run: Run, h: float) -> None:
    set_units(run)
    stable_rate = run.reach * tableau_in_use(run).stability / h
    run.fastest = fastest_rate(run, run.probes[int(run.held_count > 0)], max(1.5 * run.fastest, stable_rate))
    run.growth = growth_rate(run, h) if run.method == NEWTON and run.fastest * h > run.reach else 0.0
    run.probed_step, run.probed_at = h, run.steps


def stable_step(run: Run, h: float) -> float:
    """The step h, shortened as far as the spectrum demands."""
    is_stale = run.steps >= run.probed_at + _PROBE_GAP
    if run.method == NEWTON and run.steps > run.probed_at:  # its few long steps could pass a whole instability
        is_stale = is_stale or h * (run.steps - run.probed_at) > run.times[len(run.times) - 1] / _PROBE_GAP
    if is_stale or min(h, spectral_limit(run)) > 2 * run.probed_step:
        probe_spectrum(run, h)
        run.probed_step = min(h, spectral_limit(run))
    return min(h, spectral_limit(run))


def spectral_limit(run: Run) -> float:
    rate = run.growth if run.method == NEWTON else run.fastest
    return run.reach * tableau_in_use(run).stability / rate if rate > 0 else INFINITE


def is_strained(run: Run, h: float) -> bool:
    """Whether the last step was short for the sake of a fast mode that the solution does not show."""
    method = tableau_in_use(run)
    if run.method == NEWTON:
        return False
    if h > 0.7 * spectral_limit(run) and (run.method == EXPLICIT or run.error < 0.05):
        return True
    # At a tight tolerance a fast mode limits the step well before it makes it unstable.
    if h * run.fastest < 0.3:
        return False
    shift(run.nudged, run.slopes[method.last], -1.0, run.slopes[0])
    return 30 * relative_size(run, run.nudged) < h * run.fastest * relative_size(run, run.slopes[0])


def hold_stiff_scalars(run: Run) -> bool:
    """Hold the collective scalars that are far faster than all else. Says whether there are any."""
    if len(run.q) == 0:
        return False
    rate = fastest_scalar(run, run.y)
    rest = fastest_rate(run, run.probes[1], 0.0) if _DEARER * rate > run.fastest else INFINITE
    hold_faster_than(run, max(rest, 1e-3 * rate) if _DEARER * rest < run.fastest else INFINITE)
    return run.held_count > 0


def switch_method(run: Run, method: int) -> None:
    run.method, run.strain, run.debt = method, 0.0, 0.0
    run.guide_length, run.probed_step, run.fastest = 0.0, 0.0, 0.0
    run.compared_at = -_PROBE_GAP
    if method != COLLOCATION:
        hold_all_scalars(run, False)


def try_stiffer_method(run: Run, h: float, work: float) -> None:
    run.method_before, run.price, run.price_rate = run.method, work / h, 0.0
    ahead = run.price * (run.times[len(run.times) - 1] - run.t)
    run.credit = min(0.1 * ahead, max(3000.0, run.patience / 4))
    if run.held_count == 0 and hold_stiff_scalars(run):
        switch_method(run, COLLOCATION)
    else:
        switch_method(run, NEWTON)
    run.h = _DEARER * h


def review_method(run: Run, h: float, work: float, is_hard: bool) -> None:
    """After a step of length h, which took `work` evaluations with all its failed trials."""
    if run.method != run.method_before:
        if run.price_rate == 0:
            run.price_rate = run.fastest
        # The method before would have followed the fastest rate.
        price = run.price * (run.fastest / run.price_rate if run.method == NEWTON and run.price_rate > 0 else 1.0)
        run.debt = max(0.0, run.debt + work - price * h)
        if run.debt > run.credit:
            run.patience = 2 * run.patience + 2 * run.debt
            if run.method_before == COLLOCATION:
                hold_stiff_scalars(run)
            switch_method(run, run.method_before)
            return
    if not is_hard:
        run.strain = max(0.0, run.strain - work)
        return
    run.strain += work
    if run.strain > run.patience and work * (run.times[len(run.times) - 1] - run.t) > _WORTH_A_TRY * h:
        try_stiffer_method(run, h, work)
