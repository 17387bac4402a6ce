"""Runs with noise: a fixed-step scheme whose step is reviewed on the way.

The default is Heun's method, of weak order 2. Its relative bias is about (rate·dt)²/4, so the step follows the
fastest rate of the model, halving or doubling at a review. That choice looks only at the present state, never at
the noise to come, so it biases nothing. A collective scalar that is far faster than all else, as under
u(σ·σ − N)², is held constant through each step, at a value that is solved for.

`gpu/langevin.cuh` makes the choices of `Controlled` inside a kernel, and a test holds the two together.
"""

import math
from typing import Any

import numpy as np

from replicatk.codegen.flow import Flow
from replicatk.codegen.schemes.collocation import MAX_STEPS, response
from replicatk.codegen.schemes.drives import Drives
from replicatk.codegen.schemes.fixed import FixedStep, Stream, holding
from replicatk.codegen.schemes.pace import Pace
from replicatk.errors import IntegrationError
from replicatk.runtime.point import warn

# Steps are this times a power of 2, so that round output times lie on the grid.
_UNIT = 0.1
# The most steps between two reviews. Each restart of a sample shortens that.
GAPS = (128, 32, 8, 2, 2, 2)
# The user's own step is reviewed ever more rarely while it is far from unstable: after an eighth of the steps so far.
_LONGEST_GAP = 8192
# Holding scalars makes a step several times dearer, so it must allow one that is this much longer.
WORTH_HOLDING = 24
MAX_ITERATIONS = 80


class Restart(Exception):
    """Steps that are already taken were far too long. The sample is run again with none above `longest`."""

    def __init__(self, longest: float) -> None:
        super().__init__(longest)
        self.longest = longest


class Apart(Exception):
    """A sample of a batch may need a scheme of its own."""


def on_grid(dt: float) -> float:
    """The longest allowed step that is not above dt."""
    return _UNIT * 2.0 ** math.floor(math.log2(dt / _UNIT) + 1e-6)


class Langevin(FixedStep):
    """With the user's step `dt`. It raises if that is unstable, and warns if it is inaccurate."""

    def __init__(
        self,
        flow: Flow,
        y: Any,
        dt: float,
        end: float,
        stream: Stream,
        switches: np.ndarray,
        may_hold: bool,
        drives: Drives,
    ) -> None:
        self._is_heun = flow.program.loop == "heun"
        super().__init__(flow, y, dt, end, stream, "linear" if self._is_heun else "held")
        self._pace, self._switches = Pace(flow, self.buffers, dt, drives), switches
        self._may_hold = may_hold and self._is_heun and flow.scalar_count > 0
        self._hold(np.zeros(flow.scalar_count, bool), np.empty((0, 0)))
        self._gap, self._longest_gap, self._due, self._has_warned = 1, GAPS[0], 0, False
        # The time that has passed under each step.
        self.durations: dict[float, float] = {}

    def advance(self, target: float) -> None:
        if not self._due:
            self._reviewed()
        super().advance(target)

    def _chunk(self) -> int:
        return min(super()._chunk(), self._due - self.index)

    def _reach(self) -> int:
        return 0 if self._held.any() else self._chunk()

    def _passed(self, count: int) -> None:
        super()._passed(count)
        self.durations[self.dt] = self.durations.get(self.dt, 0) + count * self.dt

    def _take(self, count: int) -> None:
        super()._take(count)
        if self.index == self._due:
            self._reviewed()

    def _reviewed(self) -> None:
        """Reviews grow rarer while nothing changes. Those of the steps at a switch and of the end are added."""
        self._gap = min(2 * self._gap, self._longest_gap)
        self._review(self.index * self.dt)
        self._gap = min(self._gap, self._longest_gap)
        steps = np.floor(self._switches / self.dt - 1e-6)
        events = np.concatenate([steps, steps + 1, [math.floor(self.end / self.dt + 1e-6)]])
        self._due = int(events[events > self.index].min(initial=(self.index // self._gap + 1) * self._gap))
        self._due = self.index + self._pace.drives.covered(self.index * self.dt, self.dt, self._due - self.index)

    def _review(self, time: float) -> None:
        fastest = self._fastest(time, 0.3 / self.dt)
        typical = self._pace.typical(time, self.y, self.dt, self._held)
        # The relative bias of the stationary variance, for a linear model.
        reach = max(fastest, typical) * self.dt
        bias = max(reach**2 / 4 if self._is_heun else reach / 2, self._pace.slip(time, self.y, self.dt, self._switches))
        is_calm = reach < 0.25 and not self._held.any()
        self._longest_gap = min(max(GAPS[0], 1 << (self.index // 16).bit_length() if is_calm else 0), _LONGEST_GAP)
        cure = "Leave `method` and `dt` out, so that the step is chosen from the model."
        if not (fastest * self.dt < 2 and typical * self.dt < 1):
            raise IntegrationError(
                f"dt = {self.dt:g} is too large: at t = {time:.4g} the model changes at the rate "
                f"{reach / self.dt:.4g}, and the step must be well below its inverse. {cure}",
                time,
            )
        if bias > 0.05 and not self._has_warned:
            self._has_warned = True
            warn(
                f"dt = {self.dt:g} is too large for accurate results: at t = {time:.4g} it biases the fastest part "
                f"of the motion by about {bias:.0%}. {cure}",
                stacklevel=2,
                category=UserWarning,
            )

    def _fastest(self, time: float, harmless: float) -> float:
        """The fastest rate that the step must resolve, after holding the scalars for which that pays."""
        flow, none = self.flow, np.zeros_like(self._held)
        fastest = self._pace.fastest(time, self.y, none)
        may_hold = self._may_hold and flow.dtype == np.float64  # they are solved for to more digits than float32 has
        if may_hold and (self._held.any() or fastest > harmless or not self.steps):
            # A steep confinement is soft at its very centre, so it is probed where the noise of a step would lead.
            slow, probe = self._pace.fastest(time, self.y, ~none), self.y + self._pace.thermal(time, self.y, self.dt)
            feedback = response(flow, time, probe, flow.collect(time, probe)).feedback
            rates = -np.diagonal(feedback, axis1=-2, axis2=-1)
            if flow.batch and rates.max() > harmless:
                raise Apart
            if rates.max() > max(WORTH_HOLDING * slow, harmless) / (4 if self._held.any() else 1):
                held = rates > max(3 * slow, 1e-3 * rates.max())
                self._hold(held, feedback[held][:, held])
                return self._pace.fastest(time, self.y, held)
        self._hold(none, np.empty((0, 0)))
        return fastest

    def _hold(self, held: np.ndarray, feedback: np.ndarray) -> None:
        self._held, self._feedback = held, feedback
        self.buffers["held"] = self.flow.xp.asarray(holding(held), dtype=self.flow.dtype)

    def _run(self, count: int) -> None:
        if not self._held.any():
            return super()._run(count)
        for k in range(count):
            self.flow.run("kicks", self.buffers, index=self.index + k, draw=self.steps + k, dt=self.dt)
            self._step(self.buffers, (self.index + k) * self.dt, self.dt)
        return None

    def _step(self, buffers: dict[str, Any], start: float, dt: float) -> None:
        """The held scalars are a mean of their values before and after the step. Broyden's method finds them."""
        if not self._held.any():
            return super()._step(buffers, start, dt)
        flow, held, y, before = self.flow, self._held, buffers["y"], buffers["y"].copy()
        # This weight makes the step exact for a linear scalar: ½ if it is slow, and 1 if it is stiff.
        z = -np.diag(self._feedback) * dt
        weight = np.where(z > 1e-4, -1 / np.expm1(-z) - 1 / z, 0.5)
        first = flow.backend.to_host(flow.collect(start, y))[held]
        table, jacobian = holding(held), np.eye(len(z)) - weight[:, None] * dt * self._feedback
        values, move, last = first.copy(), np.zeros(len(z)), np.zeros(len(z))
        for _ in range(MAX_ITERATIONS):
            table[1, held], y[:] = values, before
            flow.run("step", buffers, start=start, dt=dt, held=flow.xp.asarray(table))
            after = flow.backend.to_host(flow.collect(start + dt, y))[held]
            residual = values - (1 - weight) * first - weight * after
            if (np.abs(residual) <= 1e-8 * np.maximum(np.abs(first), 1)).all():
                return None
            if not residual @ residual < (2 * last @ last if move.any() else np.inf):  # a steep confinement overshoots
                values, move = values - move / 2, move / 2
                continue
            if move.any():
                jacobian += np.outer(residual - last - jacobian @ move, move) / (move @ move)
            move, last = -np.linalg.lstsq(jacobian, residual)[0], residual
            values = values + move
        y[:] = np.nan
        return None


class Controlled(Langevin):
    """With a step of at most `longest` that keeps the bias near `tolerance`."""

    advice = "Shorter steps do not help, so the model itself blows up, or a rate turns NaN. Check its signs."

    def __init__(
        self,
        flow: Flow,
        y: Any,
        longest: float,
        end: float,
        stream: Stream,
        switches: np.ndarray,
        may_hold: bool,
        drives: Drives,
        tolerance: float,
        restarts: int,
    ) -> None:
        super().__init__(flow, y, longest, end, stream, switches, may_hold, drives)
        self._longest, self._tolerance, self._arrivals = longest, tolerance, {}
        self._longest_gap, self._may_restart = GAPS[restarts], restarts + 1 < len(GAPS)

    def _restart(self) -> Restart:
        """With a share of the usual step. The present one may be far shorter, as just before a blow-up."""
        if self.index * self.dt <= 8 * self._longest:  # so far there is no usual step, and a fast start may pass
            return Restart(self._longest / 8)
        return Restart(max(self.durations, key=self.durations.__getitem__) / 2)

    def _failure(self, time: float) -> Exception:
        return self._restart() if self._may_restart else super()._failure(time)

    def _review(self, time: float) -> None:
        allowed = 2 * math.sqrt(self._tolerance)
        before, fastest = self._held, self._fastest(time, 8 * allowed / self._longest)

        def load(dt: float) -> float:
            """How far a step is over what the tolerance allows."""
            probes = [self._pace.typical, *[self._pace.ahead] * (not self.steps or self._is_after_switch(time))]
            reach = np.max([fastest, *(probe(time, self.y, dt, self._held) for probe in probes)]) * dt
            return max(
                reach / allowed, (8 * self._pace.slip(time, self.y, dt, self._switches) / self._tolerance) ** (1 / 3)
            )

        if not math.isfinite(fastest):
            raise IntegrationError(f"a rate is NaN or infinite at t = {time:.6g}. Check the model there.", time)
        is_comparable = self.steps and (before == self._held).all() and not self._is_after_switch(time)
        if is_comparable and fastest * self.dt > max(0.1, 3.5 * allowed):
            if not self._may_restart:
                raise IntegrationError(f"the rates outrun every step at t = {time:.6g}. {self.advice}", time)
            raise self._restart()
        present = load(self.dt)
        if present < 0.45 and self.index % 2 == 0 and 2 * self.dt <= self._longest and load(2 * self.dt) < 1:
            self._rescale(2)
        while not present <= (1.4 if self.steps else 1):
            self._rescale(1 / 2)
            present = load(self.dt)
            if self.dt < 1e-13 * self.end:
                raise IntegrationError(f"the step collapsed at t = {time:.6g}. {self.advice}", time)
        self._check_progress(time)

    def _is_after_switch(self, time: float) -> bool:
        return bool((np.abs(self._switches - time) <= self.dt * (1 + 1e-6)).any())

    def _rescale(self, factor: float) -> None:
        """The histories stay on the grid of the longest step."""
        self.dt, self.index, self._gap = self.dt * factor, int(self.index / factor), 2
        self.buffers["block"] = round(self._longest / self.dt)
        self.buffers["kick"] *= factor

    def _check_progress(self, time: float) -> None:
        short = sum(duration for dt, duration in self.durations.items() if dt < self._longest / 3)
        if self.flow.memory_sizes and short > max(self._longest, time / 10) and self.dt < self._longest / 3:
            if not self._may_restart:
                raise IntegrationError(f"the step keeps falling at t = {time:.6g}. {self.advice}", time)
            raise Restart(self.dt)  # the histories are too coarse
        if self.steps > 10**5 and self.steps * (self.end / time - 1) > 10 * MAX_STEPS:
            raise IntegrationError(
                f"at t = {time:.6g} the step is {self.dt:.1e}, so the run would take {self.end / self.dt:.0e} more. "
                "The rates are very fast. Shorten the run, or raise `tol`.",
                time,
            )
