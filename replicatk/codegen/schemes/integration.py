"""One run of the integrator, from its start to its trajectory or to the reason why it ends early."""

import math
from typing import NamedTuple

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.fixed import Stream, check_clock
from replicatk.codegen.schemes.histories import add_histories, add_ring, enlarge_histories
from replicatk.codegen.schemes.launching import IntegrationJob, Task
from replicatk.codegen.schemes.runs import new_run
from replicatk.codegen.schemes.trajectory import Check, Trajectory
from replicatk.errors import IntegrationError, Interrupted
from replicatk.numerics.integrator import run as status
from replicatk.numerics.integrator.run import Run
from replicatk.runtime.point import warn

# Noisy steps are this times a power of 2, so that round output times lie on their grid.
_UNIT = 0.1
# The most steps between two reviews of a noisy step. Each time that a sample is run again, that gets shorter.
_GAPS = (128, 32, 8, 2, 2, 2)
_BLOWS_UP = "the solution blows up there, or a rate turns NaN. Check the model's signs, and that something confines it."
_LEAVE_OUT = "Leave `method` and `dt` out, so that the step is chosen from the model."
# A noisy run has at least this many steps.
_FEWEST_STEPS = 16
# A run that fails within so many of its longest steps has no usual step yet, and is tried again at this share of them.
_EARLY_STEPS, _EARLY_CUT = 8, 1 / 8
# In octaves. It keeps a step that lies on the grid from being rounded down to the next.
_ON_GRID = 1e-6
# A fixed step follows no tolerance. The integrator still needs one for its own checks.
_FIXED_STEP_TOLERANCE = 1e-3
# The methods of Euler and Heun are stable up to rate · dt = 2. The margin allows for the error of the estimated rate.
_STABILITY_LIMIT = 2 * (1 + 1e-4)


class Effort(NamedTuple):
    """How carefully a run without noise is made. All but the `peaks` are members of the run."""

    tolerance: float
    reach: float
    # How large each part has grown in an earlier run. Those that start from 0 are measured against that.
    peaks: np.ndarray | None = None
    careful_until: float = 0.0
    later_tolerance: float = 0.0


def without_noise(
    flow: Flow, y: np.ndarray, times: np.ndarray, effort: Effort, check: Check | None = None
) -> Task[Trajectory]:
    """`check` sees each step and each output."""
    settings = effort._asdict()
    expected_sizes = settings.pop("peaks")
    run = new_run(flow, y, times, check is not None, **settings)
    if expected_sizes is not None:
        run.floors[...] = flow.xp.asarray(expected_sizes)
    add_histories(flow, run, times[-1])
    checker = _Checker(flow, run, times, check)
    yield IntegrationJob(flow, run, checker.attend)

    to_host, memories = flow.backend.to_host, len(run.memories)
    peaks = to_host(run.peaks).copy()
    if memories:
        peaks[-memories:] = to_host(run.signal_peaks)[-memories:]
    return Trajectory(
        flow.observables(run.records[: run.row]),
        run.steps,
        checker.failure or _failure(run, times[-1]),
        peaks=peaks,
        blurs=flow.observables(run.blur.copy()),  # a view would keep all the work space of the run alive
        is_hopeless=run.status in (status.SLIDING, status.TOO_SLOW),
    )


class _Checker:
    """Attends to a run between its launches."""

    def __init__(self, flow: Flow, run: Run, times: np.ndarray, check: Check | None) -> None:
        self.flow, self.run, self.times, self.check = flow, run, times, check
        self.failure: Interrupted | None = None
        self._checked = 0

    def attend(self) -> None:
        run = self.run
        if run.status == status.NEEDS_ROOM:
            enlarge_histories(self.flow, run)
            run.status = status.RUNNING
        if self.check is None or self.failure:
            return
        ends = self.flow.backend.to_host(run.trail_times[: run.trail_count])
        rows = slice(self._checked, run.row)
        failures = [
            self._first_failure(ends, run.trail[: len(ends)]),
            self._first_failure(self.times[rows], run.records[rows]),
        ]
        self._checked, run.trail_count = run.row, 0
        self.failure = min(filter(None, failures), key=lambda failure: failure.time, default=None)
        if self.failure:
            run.status, run.row = status.FINISHED, min(run.row, int(np.searchsorted(self.times, self.failure.time)))

    def _first_failure(self, times: np.ndarray, rows: np.ndarray) -> Interrupted | None:
        """The rows are looked at one by one only if they fail together."""
        assert self.check is not None
        observed = self.flow.observables(rows)
        try:
            self.check(math.nan, observed)
            return None
        except Interrupted:
            pass
        try:
            for row, time in enumerate(times):
                self.check(float(time), [part[row : row + 1] for part in observed])
        except Interrupted as failure:
            return failure
        return None


def with_noise(
    flow: Flow, y: np.ndarray, times: np.ndarray, stream: Stream, tolerance: float, may_hold: bool
) -> Task[Trajectory]:
    """If steps that are already taken prove far too long, the sample is run again with shorter ones."""
    end = float(times[-1])
    longest = _on_grid(end / _FEWEST_STEPS or 1.0)
    for gap in _GAPS:
        settings = {"tolerance": tolerance, "longest_dt": longest, "longest_gap": gap}
        run = new_run(
            flow, y, times, False, may_hold=may_hold and flow.scalar_count > 0, **settings, **stream._asdict()
        )
        add_histories(flow, run, end)
        yield IntegrationJob(flow, run, _Checker(flow, run, times, None).attend)

        durations = flow.backend.to_host(run.durations).copy()
        durations[run.level] += run.t - run.level_start
        if run.status not in (status.STEP_TOO_LONG, status.STATE_NOT_FINITE):
            break
        # The present step may be far shorter than the usual one, as just before a blow-up. Early on there is no usual
        # one, and a fast start may pass.
        longest *= _EARLY_CUT if run.t <= _EARLY_STEPS * run.longest_dt else 0.5 ** (int(durations.argmax()) + 1)
    passed = {run.longest_dt * 0.5**level: durations[level] for level in np.flatnonzero(durations).tolist()}
    return Trajectory(flow.observables(run.records[: run.row]), run.steps, _failure(run, end), passed)


def _on_grid(dt: float) -> float:
    """The longest allowed step that is not above dt."""
    return _UNIT * 2.0 ** math.floor(math.log2(dt / _UNIT) + _ON_GRID)


def at_fixed_step(
    flow: Flow, y: np.ndarray, times: np.ndarray, stream: Stream, dt: float, may_hold: bool = False
) -> Task[Trajectory]:
    """It warns of a step that is inaccurate under noise, or unstable at the start without it."""
    end = float(times[-1])
    check_clock(flow, end / dt)
    # Held scalars are solved for to more digits than single precision has.
    may_hold = may_hold and flow.scalar_count > 0 and flow.program.loop == "heun" and flow.dtype == np.float64
    settings = {
        "is_fixed": True,
        "longest_dt": dt,
        "longest_gap": _GAPS[0],
        "tolerance": _FIXED_STEP_TOLERANCE,
        "may_hold": may_hold,
    }
    run = new_run(flow, y, times, False, **settings, **stream._asdict())
    add_ring(flow, run, end)
    yield IntegrationJob(flow, run)

    if run.bias:
        warn(
            f"dt = {dt:g} is too large for accurate results: at t = {run.bias_time:.4g} it biases the fastest part of "
            f"the motion by about {run.bias:.0%}. {_LEAVE_OUT}",
            stacklevel=2,
            category=UserWarning,
        )
    if not flow.program.noisy and run.fastest * dt > _STABILITY_LIMIT:
        warn(
            f"this fixed step is unstable here: the model relaxes at the rate {run.fastest:.4g}, so dt must be below "
            f"{2 / run.fastest:.4g}. The result can be wrong without blowing up. The default method has no such limit.",
            stacklevel=2,
            category=UserWarning,
        )
    return Trajectory(flow.observables(run.records[: run.row]), run.steps, _failure(run, end), final=run.final.copy())


def _failure(run: Run, end: float) -> IntegrationError | None:
    time = float(run.finite_until if run.status == status.STATE_NOT_FINITE else run.t)
    at = f"t = {time:.6g}"
    match run.status:
        case status.FINISHED:
            return None
        case status.RATE_NOT_FINITE:
            message = f"a rate is NaN or infinite at {at}. Check the model there."
        case status.STATE_NOT_FINITE if run.is_fixed:
            message = (
                f"the state turned NaN or infinite after {at}. Use a smaller `dt` or the default method; if that fails "
                "too, the model itself blows up."
            )
        case status.STEP_TOO_LONG if run.is_fixed:
            message = (
                f"dt = {run.dt:g} is too large: at t = {time:.4g} the model changes at the rate {run.fastest:.4g}, and "
                f"the step must be well below its inverse. {_LEAVE_OUT}"
            )
        case status.SLIDING:
            message = (
                f"at {at} the state slides along a jump in a rate, where no step meets the tolerance. Smooth the jump, "
                "or use rk.simulate(..., method='euler', dt=...)."
            )
        case status.TOO_SLOW:
            message = (
                f"at {at} the step has fallen to {run.mean_step:.1e}, so the run would take "
                f"{(end - time) / run.mean_step:.0e} more. The rates or the drives are very fast. Shorten the run."
            )
        case _:
            message = f"the step collapsed at {at}: {_BLOWS_UP}"
    return IntegrationError(message, time)
