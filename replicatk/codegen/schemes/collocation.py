"""The default scheme: Radau collocation, implicit only in the collective scalars.

The stage slopes K solve K = f(y + h a K). Plain iteration finds them unless a coefficient such as u(σ·σ − N)
is stiff. So the few collective scalars q(y) are unknowns of their own, and each iteration ends with a Newton
step in them, along B = ∂f/∂q. What converges is the ordinary Radau IIA solution, which is accurate however
stiff q is, and no Jacobian of the size of y is formed.

`gpu/collocation.cuh` takes the same steps inside a kernel, and a test holds the two together.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import roots_jacobi

from replicatk.codegen.flow import Flow, cut, nonzero
from replicatk.codegen.lowering.program import SITES
from replicatk.errors import IntegrationError

STAGES = 5
NODES = np.append((roots_jacobi(STAGES - 1, 1, 0)[0] + 1) / 2, 1.0)
# Legendre coefficients of the Lagrange polynomials on the nodes, and of their integrals from 0.
LAGRANGE = np.linalg.inv(legendre.legvander(2 * NODES - 1, STAGES - 1))
_INTEGRALS = legendre.legint(LAGRANGE, lbnd=-1, scl=0.5)
WEIGHTS = legendre.legval(2 * NODES - 1, _INTEGRALS).T
_KNOTS = np.append(0.0, NODES)
# The collocation polynomial errs by at most about this much times h times its defect at the start.
ERROR_CONSTANT = 0.05
# Errors of the iteration add up from step to step, so they are kept far below those of the polynomial.
ITERATION_SHARE = 1e-3
MAX_ITERATIONS = 16
FIRST_STEP = 1e-2
WINDOW = 1000
MAX_STEPS = 10**8
# The relative moves of q and of y in a difference quotient.
NUDGE, SPREAD = 1e-11, 1e-5


def _interpolation(knots: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The matrix that takes a polynomial's values on the knots to its values on the points."""
    others = ~np.eye(len(knots), dtype=bool)
    spacing = np.prod(knots[:, None] - knots, axis=1, where=others)
    return np.prod(np.where(others, (points[:, None] - knots)[:, None, :], 1.0), axis=2) / spacing


AT_START = _interpolation(NODES, np.zeros(1))[0]


class Step(NamedTuple):
    t: float
    h: float
    y: Any
    slopes: Any
    scalars: Any  # at the start and at the nodes


class Response(NamedTuple):
    """The rate f, with B = ∂f/∂q in rows and the feedback S = ∂q/∂y · B."""

    rate: Any
    directions: Any
    feedback: np.ndarray


def response(flow: Flow, t: float, y: Any, q: Any) -> Response:
    """By differences. It only steers the iteration, so a few digits are enough."""
    xp, count = flow.xp, flow.scalar_count
    rate, (nudge, spread) = flow.rates(t, y, q), (NUDGE, SPREAD) if flow.dtype == np.float64 else (1e-4, 3e-3)
    directions, feedback = flow.empty(count, flow.size), flow.empty(count, count)
    for k in range(count):
        moved = q.copy()
        moved[..., k] += nudge * xp.maximum(abs(q[..., k]), 1)  # small enough for a function of N·q
        direction = (flow.rates(t, y, moved) - rate) / (moved - q)[..., k, None]
        if not np.all(is_finite := np.isfinite(flow.norms(direction))):
            direction = xp.nan_to_num(flow.scaled(is_finite, direction))
        reach = spread * nonzero(flow.norms(y)) / nonzero(flow.norms(direction))
        ahead, behind = (flow.collect(t, y + flow.scaled(side * reach, direction)) for side in (1, -1))
        directions[..., k, :], feedback[..., k] = direction, flow.scaled(0.5 / reach, ahead - behind)
    return Response(rate, directions, np.nan_to_num(flow.backend.to_host(feedback)))


class Collocation:
    """Steps from t = 0 onto each of `stops`. The error in a step is at most `tolerance`, relative to the state."""

    def __init__(self, flow: Flow, y: Any, stops: np.ndarray, tolerance: float, max_step: float) -> None:
        self.flow, self.stops, self.tolerance, self.max_step = flow, stops, tolerance, max_step
        self.t, self.y, self.q = 0.0, y, flow.collect(0.0, y)
        self.steps = self.rejections = 0
        self.longest = 0.0
        self._h = FIRST_STEP
        self._last: Step | None = None
        self._weights = flow.xp.asarray(WEIGHTS)
        self._is_vectorial = flow.program.state[0].extents[-1] == SITES
        self._floor = 1e-6 * (min(1.0, flow.norms(y)) or 1.0)
        self._window = (0.0, 0)

    def at(self, t: float) -> tuple[Any, Any]:
        """The state and its collective scalars at a time within the last step."""
        if self._last is None or t == self.t:
            return self.y, self.q
        last, xp = self._last, self.flow.xp
        fraction = (t - last.t) / last.h
        y = last.y + xp.asarray(last.h * legendre.legval(2 * fraction - 1, _INTEGRALS)) @ last.slopes
        self.flow.project(y)
        # Recomputing q from y would magnify the small error of y by the stiffness.
        return y, self.q + xp.asarray(_interpolation(_KNOTS, np.array([fraction]))[0]) @ (last.scalars - self.q)

    def advance(self, target: float) -> None:
        """Take one step, which may pass `target`."""
        linear = response(self.flow, self.t, self.y, self.q)
        if not bool(self.flow.xp.isfinite(linear.rate).all()):
            raise IntegrationError(f"a rate is NaN or infinite at t = {self.t:.6g}. Check the model there.", self.t)
        ceiling, stop = 5.0, self.stops[np.searchsorted(self.stops, self.t, side="right")]
        while True:
            if self._h < 1e-14 * self.t + 1e-200:
                raise IntegrationError(
                    f"the step collapsed at t = {self.t:.6g}: the solution blows up there, or a rate turns NaN. "
                    "Check the model's signs, and that something confines the state.",
                    self.t,
                )
            h = min(self._h, self.max_step, stop - self.t)
            step, contraction = self._solve(h, linear)
            error = math.inf if step is None else self._error(step, linear)
            growth = 0.9 * max(error, 1e-12) ** (-1 / (STAGES + 1)) if step else 0.3
            if h < stop - self.t or error > 1:  # a step that a stop cut short says nothing of the next
                self._h = h * max(0.1, min(ceiling, growth, max(0.7, 0.3 / contraction)))
            if step is not None and error <= 1:
                break
            ceiling, self.rejections = 1.0, self.rejections + 1
        self._last, self.steps = step, self.steps + 1
        self.t, self.longest = stop if h == stop - self.t else self.t + h, max(self.longest, h)
        self.y, self.q = self._end(step), step.scalars[-1]
        self.flow.project(self.y)
        self._check_progress()

    def _solve(self, h: float, linear: Response) -> tuple[Step | None, float]:
        """The stages, unless the iteration fails, and the factor by which it contracts."""
        flow, xp = self.flow, self.flow.xp
        slopes, scalars = self._predicted(h, linear)
        times, weights, count = (self.t + h * NODES).tolist(), h * self._weights, len(self.q)
        coupling = (h * WEIGHTS[:, None, :, None] * linear.feedback[:, None]).reshape(2 * [STAGES * count])
        newton = xp.asarray(np.linalg.inv(np.eye(STAGES * count) - coupling))
        scale = self._scale(self.y + h * linear.rate, h)
        # The rates cannot be more accurate than the last digit of q allows.
        noise = h * self._norm(1e-15 * xp.maximum(abs(self.q), 1) @ abs(linear.directions), scale) if count else 0.0
        goal = max(ITERATION_SHARE * self.tolerance, 1e-15)
        previous, contraction, new, actual = math.inf, 1e-3, xp.empty_like(slopes), xp.empty_like(scalars)
        scalar_rows, actual_rows = list(scalars), list(actual)
        for iteration in range(MAX_ITERATIONS):
            flow.each("rates", times, self._stages(weights, slopes), scalar_rows, new)
            change = h * self._norm(new - slopes, scale)
            if count:
                flow.each("collect", times, self._stages(weights, new), actual_rows, actual_rows)
                correction = newton.dot((actual - scalars).ravel()).reshape(scalars.shape)
                scalars += correction
                new += correction.dot(linear.directions)
                change = max(h * self._norm(new - slopes, scale), change - noise)
            slopes, new = new, slopes
            if iteration and change > goal:
                contraction = change / previous if iteration == 1 else math.sqrt(contraction * change / previous)
            if change <= goal or (iteration and change <= min(1e-12, self.tolerance) and change > previous / 2):
                return Step(self.t, h, self.y, slopes, xp.concatenate([self.q[None], scalars])), contraction
            if not math.isfinite(change) or (iteration > 2 and contraction > 0.9):
                break
            previous = change
        return None, 1.0

    def _stages(self, weights: Any, slopes: Any) -> Any:
        stages = weights.dot(slopes)
        stages += self.y
        return stages

    def _end(self, step: Step) -> Any:
        return step.y + step.h * (self._weights[-1] @ step.slopes)

    def _predicted(self, h: float, linear: Response) -> tuple[Any, Any]:
        xp, last = self.flow.xp, self._last
        if last is None or h < last.h / 4:  # after a sharp cut the last polynomial is no guide
            return xp.tile(linear.rate, (STAGES, 1)), xp.tile(self.q, (STAGES, 1))
        onward = xp.asarray(_interpolation(NODES, 1 + NODES * h / last.h))
        return onward @ last.slopes, self.q + onward @ (last.scalars[1:] - self.q)

    def _error(self, step: Step, linear: Response) -> float:
        defect = linear.rate - self.flow.xp.asarray(AT_START) @ step.slopes
        scale = self._scale(self._end(step), step.h)
        error = ERROR_CONSTANT * step.h * self._norm(defect, scale) / self.tolerance
        return error if math.isfinite(error) else math.inf

    def _scale(self, ahead: Any, h: float) -> Any:
        """What errors are measured against: the length of each vector and hidden family, or each variable alone."""
        xp, norm = self.flow.xp, self.flow.norms
        # A state that decays may grow again, so it is followed however small it gets. Only where that costs
        # far more steps, as when it is lost in rounding or starts from zero, does a floor take over.
        floor = self._floor if h < 0.03 * max(self.longest, FIRST_STEP) else 1e-140
        if not self._is_vectorial:
            return xp.maximum(xp.maximum(abs(self.y), abs(ahead)), 1e-2)
        pairs = zip(cut(self.y, self.flow.shapes), cut(ahead, self.flow.shapes), strict=True)
        return [(now.size, max(norm(now.ravel()), norm(then.ravel()), floor)) for now, then in pairs]

    def _norm(self, difference: Any, scale: Any) -> float:
        if not self._is_vectorial:
            return float((abs(difference) / scale).max())
        total, start = 0.0, 0
        for size, length in scale:
            part = difference[..., start : (start := start + size)].ravel()
            total += float(part.dot(part)) * size / part.size / length / length
        return math.sqrt(total)

    def _check_progress(self) -> None:
        if self.steps % WINDOW:
            return
        (since, rejected), self._window = self._window, (self.t, self.rejections)
        needed = WINDOW * (self.stops[-1] - self.t) / (self.t - since)
        chatters = self.rejections - rejected > WINDOW / 2 and needed > 100 * WINDOW
        if chatters or needed > MAX_STEPS:
            raise IntegrationError(
                f"at t = {self.t:.6g} the step has fallen to {(self.t - since) / WINDOW:.1e}, so the run would take "
                f"{needed:.0e} more. The state slides along a jump in a rate, or the rates are very fast. Smooth "
                "the jump, shorten the run, or use rk.simulate(..., method='euler', dt=...).",
                self.t,
            )
