"""`rk.limit_cycle`: run from the start until the motion all but repeats, and then solve for the orbit itself."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import xarray as xr

from replicatk.errors import IntegrationError, InvalidInput, NoSolution, UnsupportedModel
from replicatk.numerics import periodic
from replicatk.numerics.periodic import Orbit
from replicatk.results.provenance import with_versions
from replicatk.semantics.arguments import Initial, Params
from replicatk.semantics.parameters import Values
from replicatk.solvers.attractors.equations import RateEquations
from replicatk.solvers.attractors.fixed_points import fixed_point_at
from replicatk.solvers.attractors.motion import FlowOrMap
from replicatk.solvers.attractors.problem import AttractorProblem, Question
from replicatk.solvers.attractors.results import LimitCycle, as_variables
from replicatk.solvers.attractors.search import roots_from
from replicatk.solvers.trajectory.evolve import Theory

# Each stretch of a run is looked at in this many states, and the rates are evaluated at most this often in all.
_STATES, _MOST_EVALUATIONS = 1024, 300_000
# A return this close, as a share of the swing in between, is tried as a lap.
_RETURN = 0.02
# In natural units, a motion this small is a fixed point.
_STILL = 1e-6
# A motion this small may be on its way to a fixed point, so Newton's method looks for one. The second is no motion.
_SETTLING, _ROUNDING = 100 * _STILL, 1e-13
# A stable cycle this close to the lap, as a share of the swing, is the one that the motion approaches.
_APPROACHED = 5 * _RETURN
# As shares of the swing, what an orbit on its first mesh cannot tell apart, and what the exact points of a map cannot.
_SAME_ORBIT, _SAME_POINTS = 1e-4, 1e-7
# The first stretch has this many iterations of a map, or radians of the fastest mode of a flow: a few laps of either.
_FIRST_ITERATIONS, _FIRST_TURNS = 64, 30
# Stretches grow until they hold enough laps for a cycle that has doubled a few times, with each lap still resolved.
_LAPS, _MOST_ITERATIONS = 20, 2**14
# The mesh on which a cycle is first solved for has highest coefficients of this share of its swing.
COARSE = 3e-4
# The period is refined to this relative change, and the multipliers to this absolute one.
_PERIOD_TOLERANCE, _MULTIPLIER_TOLERANCE = 1e-10, 1e-7
# The matrices of one step of Newton's method may have this many entries.
_MOST_ENTRIES = 5e7
# An orbit that Newton's method shrinks by this factor is on its way to a fixed point.
_COLLAPSED = 4
# Each refinement gains the factor 2^DEGREE, so after this many the mesh is finer than rounding.
_MOST_REFINEMENTS = 8
# It ends a search whose stretches are too cheap to reach the limit on the evaluations.
_MOST_STRETCHES = 200
# Returns that are this close differ by rounding, and the earliest of them counts.
_EXACT_RETURN = 1e-12
# The fewest and the most even times of a returned lap: enough for a smooth plot, and still a small dataset.
_FEWEST_TIMES, _MOST_TIMES = 256, 8192
# A mesh cannot resolve a lap in fewer intervals, so no shorter lap is looked for.
_FEWEST_INTERVALS = 4


class PeriodicSolution(NamedTuple):
    """`multipliers` leaves out those that are 1 by a shift along the orbit or by a symmetry, `neutral` in number."""

    orbit: Orbit
    multipliers: np.ndarray
    neutral: int
    period_error: float = np.nan

    @property
    def largest_multiplier(self) -> float:
        return float(np.abs(self.multipliers).max(initial=0))

    @property
    def swing(self) -> float:
        return float(np.ptp(self.orbit.points, axis=0).max())


class Cycles:
    """The periodic orbits at one row of parameters."""

    def __init__(self, equations: RateEquations, p: np.ndarray, symmetries: np.ndarray) -> None:
        self.equations, self.p, self.symmetries = equations, p, symmetries
        self.motion = FlowOrMap(equations, p)

    def _sizes(self, orbit: Orbit) -> np.ndarray:
        """What an error in each variable is measured against: its share of the orbit's swing."""
        scales = np.maximum(self.motion.units, np.abs(orbit.points).max(axis=0))
        return scales * max((np.ptp(orbit.points, axis=0) / scales).max(), _STILL)

    def beside(self, guess: Orbit, tolerance: float | None = None, least: int = 8) -> PeriodicSolution | None:
        """The cycle that Newton's method finds from a guess, which is first put on a mesh for this `tolerance`."""
        sizes = self._sizes(guess)
        if tolerance is not None and not guess.is_map:
            growth = np.linalg.eigvals(np.nan_to_num(self.motion.linearised(guess.starts)[1])).real.max(axis=1)
            guess = guess.remeshed(sizes, tolerance, growth, least)
            # The lap is cut where it is fastest, since a change of phase is best defined there.
            rates = self.equations.rates(self.equations.arguments(guess.starts, self.p))
            guess = guess.starting_at(int(np.abs(rates / sizes).max(axis=1).argmax()))
        if guess.states.size * guess.states[0].size > _MOST_ENTRIES:
            return None
        found = periodic.solved(guess, self.motion.linearised, sizes, self.symmetries)
        if found is None or (self._sizes(found.orbit) < sizes / _COLLAPSED).any():
            return None
        x = found.orbit.starts[0]
        allowed = self.equations.allowed_directions(x, self.p)
        moves = self.symmetries[:, :, :-1] @ x + self.symmetries[:, :, -1]
        moves = moves[np.abs(moves / sizes).max(axis=1, initial=0) > _SAME_ORBIT]
        if not guess.is_map:
            moves = np.vstack([moves, self.motion.rate(x)])
        moves /= np.linalg.norm(moves, axis=1, keepdims=True)
        across = allowed @ scipy.linalg.null_space(moves @ allowed, rcond=_SAME_ORBIT) if len(moves) else allowed
        headings = self.equations.rates(self.equations.arguments(found.orbit.starts, self.p))
        monodromy = periodic.monodromy(found.transfers, None if guess.is_map else headings)
        if not np.isfinite(monodromy).all():
            return None
        multipliers = np.linalg.eigvals(across.T @ monodromy @ across).astype(complex)
        return PeriodicSolution(found.orbit, multipliers, allowed.shape[1] - across.shape[1])

    def refined(self, cycle: PeriodicSolution) -> PeriodicSolution:
        """On finer meshes, until two agree."""
        if cycle.orbit.is_map:
            return cycle._replace(period_error=0.0)
        tolerance = COARSE
        for _ in range(_MOST_REFINEMENTS):
            tolerance /= 2**periodic.DEGREE
            if (finer := self.beside(cycle.orbit, tolerance, least=3 * len(cycle.orbit.durations) // 2)) is None:
                break
            error = abs(finer.orbit.period - cycle.orbit.period)
            # Equal multipliers are far more sensitive than the polynomial whose roots they are.
            before, after = (np.poly(x.multipliers / max(finer.largest_multiplier, 1)) for x in (cycle, finer))
            agree = np.shape(before) == np.shape(after) and np.allclose(
                before, after, atol=_MULTIPLIER_TOLERANCE, rtol=_MULTIPLIER_TOLERANCE
            )
            cycle = finer._replace(period_error=error)
            if agree and error < _PERIOD_TOLERANCE * finer.orbit.period:
                return cycle
        raise NoSolution(
            f"a cycle with a period of about {cycle.orbit.period:.6g} does not converge on finer meshes. It is very "
            "close to a bifurcation, or one of a family, or a rate has a corner on it. rk.evolve() shows the motion."
        )

    def approached_from(self, x: np.ndarray) -> PeriodicSolution | np.ndarray | None:
        """The cycle that this start approaches, or else its fixed point, or else None."""
        motion, time = self.motion, 0.0
        pace = np.abs(np.linalg.eigvals(np.nan_to_num(motion.linearised(x[None])[1][0]))).max()
        length = _FIRST_ITERATIONS if self.equations.is_map else _FIRST_TURNS / (pace if pace > _STILL else 1)
        for _ in range(_MOST_STRETCHES):
            times = time + (np.arange(length + 1) if self.equations.is_map else np.linspace(0, length, _STATES))
            states = motion.states(x, times)
            x, time = states[-1], times[-1]
            scales = self.equations.scales(states, self.p)
            if (resting := self._resting(states, scales)) is not None:
                return resting
            returns, crossings = self._returns(times, states / scales)
            for period in returns:
                if (cycle := self._cycle_through(x, period, scales)) is not None:
                    return cycle
            if motion.evaluations > _MOST_EVALUATIONS:
                break
            if crossings < _LAPS and (not self.equations.is_map or length < _MOST_ITERATIONS):
                length *= 2
        return None

    def _resting(self, states: np.ndarray, scales: np.ndarray) -> np.ndarray | None:
        """The stable fixed point that the last states are close to, or any on which they lie."""
        recent, equations = states[-max(len(states) // 8, 2) :], self.equations
        if (swing := (np.ptp(recent, axis=0) / scales).max()) > _SETTLING:
            return None
        if swing < _ROUNDING and np.abs(recent[-1] - recent[0]).max() <= _ROUNDING * np.abs(recent[-1]).max():
            return states[-1]
        roots, _ = roots_from(equations, equations.solver(self.symmetries), states[-1:], self.p, np.zeros(1))
        is_close = len(roots) and np.abs((roots.x - states[-1]) / scales).max() < _SETTLING
        return roots.x[0] if is_close and equations.growth(equations.eigenvalues(roots)).max() < 0 else None

    def _returns(self, times: np.ndarray, states: np.ndarray) -> tuple[list[float], int]:
        """How long ago the motion was first close to its last state, and was closest. Also its number of turns."""
        back = states[::-1] - states[-1]
        swings = np.maximum.accumulate(np.abs(back).max(axis=1))
        if self.equations.is_map:
            lags = np.arange(2, len(back) // 2)
            ages, gaps, turns = lags.astype(float), np.abs(back[lags]).max(axis=1), 0
        else:
            # It crosses the plane through its last state, in the direction in which it moves there.
            heights = back @ -back[1]
            lags = 1 + np.flatnonzero((heights[1:-1] > 0) & (heights[2:] <= 0))
            shares = heights[lags] / (heights[lags] - heights[lags + 1])
            ages, turns = (lags + shares) * (times[1] - times[0]), len(lags)
            gaps = np.abs(back[lags] + shares[:, None] * (back[lags + 1] - back[lags])).max(axis=1)
        close = np.flatnonzero((gaps < _RETURN * swings[lags]) & (swings[lags] > _STILL))
        best = close[gaps[close] < 2 * gaps[close].min(initial=np.inf) + _EXACT_RETURN]
        return list(dict.fromkeys([*ages[close[:1]], *ages[best[:1]]])), turns

    def _guesses(self, x: np.ndarray, period: float, scales: np.ndarray) -> Iterator[Orbit]:
        """The next lap from x, on a mesh that follows the length of the path as much as time.

        Even times miss the jumps of a relaxation oscillation, so the second mesh has the integrator's own steps.
        """
        if self.equations.is_map:
            yield Orbit(np.ones(int(period)), self.motion.states(x, np.arange(period + 1))[1:, None])
            return
        times = np.linspace(0, period, _STATES)
        states = self.motion.states(x, times)
        path = np.append(0, np.cumsum(np.linalg.norm(np.diff(states / scales, axis=0), axis=1)))
        turns = path[-1] / np.ptp(states / scales, axis=0).max()
        edges = np.interp(np.linspace(0, 2, int(4 * turns) + 9), path / path[-1] + times / period, times)
        nodes = periodic.node_times(edges)
        yield Orbit(np.diff(edges), self.motion.states(x, np.append(0, nodes))[1:].reshape(*nodes.shape, -1))
        # A jump must fall where the mesh has it, which takes a far better period than even times give.
        lap = self.motion.path(x, (1 + _RETURN) * period)
        period *= 1 + scipy.optimize.fminbound(
            lambda share: np.linalg.norm((lap((1 + share) * period) - x) / scales),
            -_RETURN,
            _RETURN,
            xtol=_PERIOD_TOLERANCE,
        )
        edges = np.append(lap.ts[lap.ts < period][:-2:4], period)
        nodes = periodic.node_times(edges)
        yield Orbit(np.diff(edges), lap(nodes.ravel()).T.reshape(*nodes.shape, -1))

    def _cycle_through(self, x: np.ndarray, period: float, scales: np.ndarray) -> PeriodicSolution | None:
        """A stable cycle beside the next lap. An unstable one counts only if a symmetry holds the motion on it."""
        for guess in self._guesses(x, period, scales):
            if (cycle := self.beside(guess)) is None:
                continue
            gap = np.abs((cycle.orbit.states - guess.states) / self._sizes(guess)).max()
            if gap > (_APPROACHED if cycle.largest_multiplier < 1 else _SAME_ORBIT):
                return None
            if (cycle := self._shortest(cycle)) is not None and not guess.is_map:
                return self.beside(cycle.orbit, COARSE)
            return cycle
        return None

    def _shortest(self, cycle: PeriodicSolution) -> PeriodicSolution | None:
        """A motion that closes in on a cycle by turns may seem to repeat only after several laps."""
        orbit, sizes = cycle.orbit, self._sizes(cycle.orbit)
        count = len(orbit.durations)
        laps = np.arange(count, 1, -1)
        laps = laps[count % laps == 0] if orbit.is_map else laps[_FEWEST_INTERVALS * laps <= count]
        gaps = np.abs((orbit.at(orbit.period / laps) - orbit.starts[0]) / sizes).max(axis=1, initial=0)
        for number in laps[gaps < (_SAME_POINTS if orbit.is_map else _SAME_ORBIT)]:
            return self.beside(periodic.first_lap(orbit, number)) if number < count else None
        return cycle


def cycle_from_start(
    problem: AttractorProblem, values: Values, symmetries: np.ndarray
) -> tuple[Cycles, PeriodicSolution]:
    """Raises `NoSolution` if the start reaches none."""
    equations, p = problem.equations, problem.equations.row(values)
    if not equations.is_map:
        equations.require_smooth("the orbit of a flow")
    cycles, start = Cycles(equations, p, symmetries), problem.start(values)
    try:
        found = cycles.approached_from(start)
    except IntegrationError as error:
        raise NoSolution(f"this start reaches no cycle: {error}") from None
    if found is None:
        raise NoSolution(
            "this start reaches no cycle, and no fixed point. The motion is chaotic or quasiperiodic, or a variable "
            "drifts without end, as an angle does, or the orbit is one of a neutral family, or "
            "it is too close to a bifurcation to settle. rk.lyapunov() tells chaos from the others."
        )
    if isinstance(found, np.ndarray):
        (point,) = fixed_point_at(problem, values, equations.solver(symmetries).points(found[None], p))
        raise NoSolution(
            f"this start reaches no cycle, but comes to rest at a fixed point ({' '.join(point.summary().split())}). "
            "Try another start or other parameters."
        )
    if equations.is_on_a_jump(found.orbit.points, p).any():
        raise UnsupportedModel(
            f"the cycle lies on the jump of `{equations.formulas.jump}`, where fluctuations decide. Take T > 0."
        )
    return cycles, found


def as_limit_cycle(
    problem: AttractorProblem, values: Values, p: np.ndarray, cycle: PeriodicSolution, bifurcation: str = ""
) -> LimitCycle:
    orbit, parameters = cycle.orbit, problem.named(values, p)
    period = len(orbit.durations) if orbit.is_map else orbit.period
    # Even times, and enough of them for the fastest part of the lap.
    count = int(np.clip(2 * period / orbit.durations.min(), _FEWEST_TIMES, _MOST_TIMES))
    times = np.arange(period + 1) if orbit.is_map else np.linspace(0, period, count + 1)
    variables = as_variables(problem.equations.quantities(orbit.at(times), p), ["t"], LimitCycle.OWN)
    attributes = {**problem.attributes, **with_versions(parameters), "N": np.inf, "method": "one lap of a cycle"}
    axes = {axis: np.arange(k) for axes, x in variables.values() for axis, k in zip(axes, np.shape(x), strict=True)}
    multipliers = np.append(np.ones(cycle.neutral), cycle.multipliers)
    return LimitCycle(
        trajectory=xr.Dataset(variables, axes | {"t": times}, attributes),
        period=period,
        period_error=cycle.period_error,
        multipliers=multipliers[np.lexsort([-multipliers.imag, -np.abs(multipliers)])],
        stable=bool(cycle.largest_multiplier < 1 + _MULTIPLIER_TOLERANCE),
        parameters=parameters,
        bifurcation=bifurcation,
    )


def limit_cycle(
    model: Theory, *, initial: Initial | None = None, params: Params = None, **parameters: float
) -> LimitCycle:
    """Find the periodic orbit that the theory at N = ∞ approaches from a start, with its period to 1e-9.

    If the start reaches no cycle, `rk.NoSolution` says where it goes instead.

    Parameters
    ----------
    model : Dynamics, SpinDynamics or closed system
        A model whose overlaps obey finitely many equations, or such equations from `rk.hierarchy`.
    initial : dict
        The start of each vector, as an expression such as `xi[0]`. A hidden variable starts at 0 unless it is named
        too.
    params : dict, optional
        Values of parameters by symbol or name, for those that cannot be keywords.
    **parameters : float
        The value of each parameter of the model, by name.

    Returns
    -------
    LimitCycle
        It has the `.period`, which for a map is a whole number, the Floquet `.multipliers`, `.stable`, one lap as
        `.trajectory`, and `.plot()`.

    Examples
    --------
    >>> import sympy as sp
    >>> import replicatk as rk
    >>> s, xi, x = rk.Vector("s"), rk.RandomVector("xi"), rk.Hidden("x")
    >>> m, gain = rk.overlap("m", xi, s), sp.Symbol("gain")
    >>> model = rk.Dynamics({s: (sp.tanh(gain * m) - x) * xi - s, x: m})
    >>> round(rk.limit_cycle(model, initial={s: xi}, gain=2).period, 6)
    6.426563
    """
    question = Question(model, "`rk.limit_cycle`", initial)
    if initial is None:
        raise InvalidInput("`rk.limit_cycle` needs a start, such as `initial={s: xi[0]}`.")
    values = question.read(parameters, params)
    problem = AttractorProblem(question, [values])
    with np.errstate(all="ignore"):
        cycles, cycle = cycle_from_start(problem, values, problem.equations.symmetries(problem.equations.row(values)))
        cycle = cycles.refined(cycle)
    if (np.abs(cycle.multipliers - 1) < _MULTIPLIER_TOLERANCE).any():
        raise NoSolution(
            f"this start lies on a closed orbit of period {cycle.orbit.period:.8g}, which attracts nothing: it is one "
            "of a family, as where a quantity is conserved. rk.evolve() shows the motion."
        )
    return as_limit_cycle(problem, values, cycles.p, cycle)
