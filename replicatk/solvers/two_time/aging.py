"""The equations for C and R on a sphere, in a number of steps that grows as ln t.

A row holds C(t, θt) and R(t, θt) on Chebyshev nodes that are crowded towards both ends of θ, where the fast parts are,
and then the amplitudes of the fields. The rows are evenly spaced in ln(1 + t/t₁). Each follows from a backward
difference, by Newton's method.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import sympy as sp
from numpy.polynomial import Polynomial, chebyshev
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse import csr_array

from replicatk.dynamics.mean_field.sphere import KEPT, Sphere, on_sphere, sphere_of
from replicatk.errors import ConvergenceError, TooLarge
from replicatk.language import algebra, words
from replicatk.language.nodes import Component
from replicatk.language.symbols import N, t
from replicatk.numerics.floats import TINY
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.semantics.parameters import value_of, with_values
from replicatk.solvers.two_time.closed import SolvedProcess, error_of
from replicatk.solvers.two_time.motion import Records, TwoTimeJob, horner, polynomial

# The slope is Σ cⱼ ∇ʲ/step, with backward differences ∇. The first four terms make it of order 4. At fixed θ the rows
# drift towards θ = 0, with modes that turn far faster than they decay. The last two terms widen the angle within which
# such modes are stable from 73° to 82°, and a weak damping of the highest polynomials in θ takes care of the rest.
_DIFFERENCES, _ORDER = (1, 1 / 2, 1 / 3, 1 / 4, -0.2, 0.16), 4
_DAMPING, _DAMPING_POWER = 0.5, 16
# An even grid is quicker for a run of fewer than 0.7/tol^(1/4) of the model's fastest times, unless so many output
# times make its steps short.
_SHORTEST, _MANY_OUTPUTS = 0.7, 150
# Beyond this a step takes a fifth of a second, and the rounding of its derivatives in θ starts to show.
_MAX_NODES = 160
# Corrections below this that no longer shrink are rounding, which the derivative in θ magnifies.
_ROUNDING = 1e-9
# On a sphere neither |C| nor |R| exceeds 1, so a row beyond this has lost the solution.
_DIVERGED = 10
# Where the grid suits the motion, each finer one cuts the error by 1.4⁴ or more. Half of that shows that it does not.
_LEAST_GAIN = 2
_CORRELATION, _RESPONSE = 0, 1
# The most iterations for one row, and the step of the differences in its Jacobian, which is the root of rounding.
_MOST_ITERATIONS, _JACOBIAN_STEP = 40, 1e-8
# A row is solved this many times better than its share of `tol`, but not beyond rounding.
_ROW_MARGIN, _FINEST_ROW = 100, 1e-13
# A start whose overlap with itself is 1 to within this lies on the sphere.
_ON_SPHERE = 1e-12
# The step in ln t is the first factor times tol^(1/4). The earliest steps are of low order, with an error of about
# (rate × length)², so they are the second factor times √tol. Neither exceeds the third figure.
_STEP_FACTOR, _FIRST_STEP_FACTOR, _LONGEST_STEP = 1.2, 5, 0.1
# Each run divides the step by this, which cuts its error to about a quarter.
_REFINEMENT = 1.4


class _NoConvergence(Exception):
    pass


class _Forces(NamedTuple):
    """The numbers of a `Sphere`."""

    covariance: Polynomial
    feedback: Polynomial
    temperature: float
    field_count: int
    # From R(t, 0) and the amplitudes, a strength and an overlap for each field.
    fields: Callable[..., list[tuple[np.ndarray, np.ndarray]]]


class _Nodes:
    """The nodes in θ, with their quadrature and derivative. They resolve lags and early times of order 1/`span`."""

    def __init__(self, count: int, span: float) -> None:
        self.count, self._crowding = count, math.log(4 + span) / 2
        even = -np.cos(np.linspace(0, np.pi, count))
        self.theta = (1 + np.tanh(self._crowding * even) / math.tanh(self._crowding)) / 2
        stretch = self._crowding / np.cosh(self._crowding * even) ** 2 / math.tanh(self._crowding) / 2
        self._to_series = np.linalg.inv(chebyshev.chebvander(even, count - 1))
        self.weights = chebyshev.chebval(1, chebyshev.chebint(self._to_series, lbnd=-1)) * stretch
        self.derivative = chebyshev.chebval(even, chebyshev.chebder(self._to_series)).T / stretch[:, None]
        shares = _DAMPING * np.linspace(0, 1, count) ** _DAMPING_POWER
        self.damping = chebyshev.chebvander(even, count - 1) * shares @ self._to_series

    def interpolation(self, theta: np.ndarray) -> np.ndarray:
        """The weight of each node, along a new last axis."""
        even = np.arctanh((2 * np.clip(theta, 0, 1) - 1) * math.tanh(self._crowding)) / self._crowding
        return chebyshev.chebvander(even, self.count - 1) @ self._to_series


def _lagrange(places: np.ndarray, count: int) -> np.ndarray:
    """The weights of the nodes 0, …, count − 1 at some places, along a new last axis."""
    distances = [places - node for node in range(count)]
    weights = [
        math.prod(distances[:node] + distances[node + 1 :], start=np.ones_like(places))
        / math.prod(node - other for other in range(count) if other != node)
        for node in range(count)
    ]
    return np.stack(weights, axis=-1)


def _depth(number: int) -> int:
    """How many earlier rows give the slope at this one."""
    return len(_DIFFERENCES) if number >= len(_DIFFERENCES) else min(number, _ORDER)


@functools.cache
def _backward(depth: int) -> np.ndarray:
    """The weights of those rows, and last that of the row itself."""
    return Polynomial([0, *_DIFFERENCES[:depth]])(Polynomial([1, -1])).coef[::-1]


class _Quench:
    def __init__(self, forces: _Forces, nodes: _Nodes, first: float, step: float, end: float) -> None:
        self.forces, self.nodes, self.first = forces, nodes, first
        steps = max(math.ceil(math.log1p(end / first) / step), 2 * _ORDER)
        self.step = math.log1p(end / first) / steps
        self.times = first * np.expm1(self.step * np.arange(steps + 1))
        self.rows = np.zeros((steps + 1, 2 * nodes.count + forces.field_count))
        self.rows[0, : 2 * nodes.count] = 1

        # For each t′ = θt, the integrals run over s/t from θ to 1, which is `late`, and from 0 to θ, which is `early`.
        theta = nodes.theta
        self._late = theta[:, None] + np.outer(1 - theta, theta)
        self._at_late = nodes.interpolation(self._late.ravel())
        self._at_early = nodes.interpolation(np.outer(theta, theta).ravel())
        self._at_ratio = nodes.interpolation((theta[:, None] / np.maximum(self._late, TINY)).ravel())
        self._factors = None

    def parts(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """C and R, along the last axis but one, and the amplitudes."""
        n = self.nodes.count
        return rows[..., : 2 * n].reshape(*rows.shape[:-1], 2, n), rows[..., 2 * n :]

    def rows_at(self, times: np.ndarray, last: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows at any times, from `width` neighbours up to the `last`, and the weight of that one."""
        places, width = np.log1p(times / self.first) / self.step, min(width, last + 1)
        first = np.clip(np.floor(places).astype(int) - (width - 1) // 2, 0, last + 1 - width)
        weights = _lagrange(places - first, width)
        columns, starts = (first[:, None] + np.arange(width)).ravel(), width * np.arange(len(times) + 1)
        spread = csr_array((weights.ravel(), columns, starts), shape=(len(times), last + 1))
        return spread @ self.rows[: last + 1], weights[:, -1] * (first + width - 1 == last)

    def _equations(self, number: int) -> Callable[[np.ndarray], np.ndarray]:
        """What must vanish for this row, which is still 0 in `rows`. Leading axes of its argument are a batch."""
        nodes, time, depth, n = self.nodes, self.times[number], _depth(number), self.nodes.count
        theta, weights, forces = nodes.theta, nodes.weights, self.forces
        rows, own_late = self.rows_at(time * self._late.ravel(), number, _ORDER + 1)
        known_late = (self.parts(rows)[0] @ self._at_ratio[:, :, None])[:, :, 0].T.copy()
        rows, own_early = self.rows_at(time * theta, number, _ORDER + 1)
        known_early, known_amplitudes = self.parts(rows)[0].transpose(1, 0, 2), self.parts(rows)[1].T
        length = self.step * (time + self.first)
        slopes = _backward(depth) / length
        linear = slopes[-1] * np.eye(n) + nodes.damping.T / length - nodes.derivative.T * theta / time  # at fixed t′
        known_slope = self.parts(slopes[:-1] @ self.rows[number - depth : number])[0]

        def residual(unknowns: np.ndarray) -> np.ndarray:
            row, amplitudes = self.parts(unknowns)
            C, R = row[..., _CORRELATION, :], row[..., _RESPONSE, :]
            memory, noise = horner(forces.feedback.coef, C) * R, horner(forces.covariance.coef, C)
            damping = forces.temperature + time * (memory * C + noise * R) @ weights

            late = known_late + own_late * (row.reshape(-1, n) @ self._at_ratio.T).reshape(*row.shape[:-1], -1)
            late *= (memory @ self._at_late.T)[..., None, :]
            integrals = time * (1 - theta) * (late.reshape(*row.shape, n) @ weights)
            kernels = (np.stack([memory, noise], axis=-2).reshape(-1, n) @ self._at_early.T).reshape(*row.shape, n)
            early = kernels * (known_early + own_early[:, None] * row[..., None, :])
            integrals[..., _CORRELATION, :] += time * theta * (early @ weights).sum(axis=-2)

            gaps = amplitudes.copy()
            if forces.field_count:
                kept = known_early[_RESPONSE, :, 0] + own_early * R[..., :1]
                past = known_amplitudes + own_early * amplitudes[..., None]
                for k, (strength, overlap) in enumerate(forces.fields(kept, *np.moveaxis(past, -2, 0))):
                    push = np.broadcast_to(strength, R.shape)[..., -1:] * overlap
                    integrals[..., _CORRELATION, :] += push
                    damping = damping + push[..., -1]
                    gaps[..., k] -= time * (R * strength) @ weights

            result = known_slope + row @ linear + np.asarray(damping)[..., None, None] * row - integrals
            result[..., -1] = row[..., -1] - 1  # C(t, t) = R(t, t) = 1
            return np.concatenate([result.reshape(*gaps.shape[:-1], 2 * n), gaps], axis=-1)

        return residual

    def advance(self, number: int, accuracy: float) -> None:
        """The Jacobian of an earlier row serves until it converges slowly."""
        residual, depth = self._equations(number), min(number, _ORDER + 1)
        row = _lagrange(np.array(float(depth)), depth) @ self.rows[number - depth : number]
        previous = math.inf
        for _ in range(_MOST_ITERATIONS):
            value = residual(row)
            if not np.abs(self.parts(row)[0]).max() < _DIVERGED:
                break
            if self._factors is None:
                nudges = _JACOBIAN_STEP * np.eye(row.size)
                moved = np.concatenate([residual(row + part) for part in np.array_split(nudges, 8)])
                self._factors = lu_factor((moved - value).T / _JACOBIAN_STEP, check_finite=False)
            change = lu_solve(self._factors, value, check_finite=False)
            row, size = row - change, np.abs(change).max()
            if size < accuracy or previous / 2 < size < _ROUNDING:
                self.rows[number] = row
                return
            if size > previous / 3:
                self._factors = None
            previous = size
        raise _NoConvergence

    def two_times(self, times: np.ndarray, rows: np.ndarray, which: int) -> np.ndarray:
        """For t0 up to t."""
        table = np.zeros((len(times), len(times)))
        for k, time in enumerate(times):
            table[k, : k + 1] = self.nodes.interpolation(times[: k + 1] / (time or 1)) @ rows[k, which]
        return table


def _first_count(span: float, tol: float) -> int:
    """About the nodes that spherical glasses need. A poor guess costs only time."""
    digits = max(-math.log10(tol), 3) / 5
    return 8 + round((4 + 7 * math.log10(span)) * max(digits**0.7, digits**1.6))


def _finer(count: int) -> int:
    return count + max(6, count // 6)


class Aging:
    """A job that the growing grid can take, and is long enough to gain from it."""

    def __init__(self, job: TwoTimeJob, sphere: Sphere, scalars: list[sp.Expr], fields: list[sp.Expr]) -> None:
        """`fields` lists the strength and the overlap of each in turn."""
        self.job, self.sphere = job, sphere
        shares = [KEPT, *(field.amplitude for field in sphere.fields)]
        scalars, fields = ([with_values(x, job.values) for x in listed] for listed in (scalars, fields))
        self._scalars = sp.lambdify([t, *shares, *sphere.works], scalars, ["scipy", "numpy"], dummify=True)
        strengths, overlaps = fields[::2], fields[1::2]
        if all(x.xreplace(dict.fromkeys(shares[1:], sp.S.Zero)) == 0 for x in strengths):
            strengths = [sp.S.Zero] * len(strengths)  # nothing seeds them, and rounding must not
        # An overlap that feeds itself may leave 0 late and suddenly, which a grid that has grown cannot follow.
        self._may_escape = any(x.free_symbols for x in strengths)
        of_fields = sp.lambdify(shares, list(zip(strengths, overlaps, strict=True)), ["scipy", "numpy"])
        covariance, feedback = (polynomial(kernel, job.values) for kernel in (sphere.covariance, sphere.feedback))
        temperature = value_of(sphere.temperature, job.values)
        self.forces = _Forces(covariance, feedback, temperature, len(sphere.fields), of_fields)
        at_start = sum(abs(float(strength)) for strength, _ in of_fields(1.0, *[0.0] * len(sphere.fields)))
        self.rate = math.sqrt(covariance(1) + abs(feedback(1))) + temperature + at_start

    @classmethod
    def of(cls, job: TwoTimeJob, tol: float) -> "Aging | None":
        process = job.process
        if (sphere := sphere_of(process)) is None:
            return None
        own = Component(words.EMPTY, sphere.state)
        observed = [o.expr for o in process.observables.values() if not o.is_vector]
        scalars = [on_sphere(x, sphere, process) for x in (*observed, *(push for _, push in process.stiff.values()))]
        if None in scalars or any(o.expr != own for o in process.observables.values() if o.is_vector):
            return None
        if (kept := on_sphere(algebra.dot(process.start[own], own) / N, sphere, process)) is None:
            return None
        at_start = {KEPT: sp.S.One} | {field.amplitude: sp.S.Zero for field in sphere.fields}
        if abs(value_of(kept.xreplace(at_start), job.values) - 1) > _ON_SPHERE:
            return None
        pairs = [x for field in sphere.fields for x in (field.strength, algebra.dot(field.vector, own) / N)]
        if None in (fields := [on_sphere(x, sphere, process) for x in pairs]):
            return None
        aging = cls(job, sphere, scalars, fields)
        if aging.forces.feedback(0) < 0:  # C and R oscillate at all times, which no growing grid follows
            return None
        shortest = 1 if len(job.knots.outputs) > _MANY_OUTPUTS else _SHORTEST / tol ** (1 / 4)
        return aging if aging.rate * job.knots.end > shortest else None

    def solve(self, tol: float, advance: Callable[[float], None]) -> SolvedProcess | None:
        """With more nodes and shorter steps, until two runs agree. None if the motion needs an even grid."""
        span, step = self.rate * self.job.knots.end, min(_STEP_FACTOR * tol ** (1 / _ORDER), _LONGEST_STEP)
        if _finer(count := _first_count(span, tol)) > _MAX_NODES:
            fitting = next(
                10.0**k for k in range(-12, 1) if _finer(_finer(_first_count(span, 10.0**k))) <= _MAX_NODES or not k
            )
            raise TooLarge(
                f"tol = {tol:g} up to t = {self.job.knots.end:g} needs more than the limit of {_MAX_NODES} nodes for "
                f"each time. tol = {fitting:g} would fit."
            )
        first, previous, error = min(_FIRST_STEP_FACTOR * math.sqrt(tol), _LONGEST_STEP) / self.rate, None, math.inf
        errors = []
        while count <= _MAX_NODES:
            quench = _Quench(self.forces, _Nodes(count, span), first, step, self.job.knots.end)
            try:
                for number in range(1, len(quench.times)):
                    stop_if_cancelled()
                    quench.advance(number, max(tol * step / _ROW_MARGIN, _FINEST_ROW))
                    advance(number / len(quench.times))
            except _NoConvergence:
                previous, error = None, math.inf
            else:
                records = self._records(quench)
                compared = records.observed | self._seeds(quench)
                if previous and (error := error_of(compared, previous)) <= tol:
                    return SolvedProcess(records, "two-time theory, closed route on a growing grid", number, error)
                previous = compared
            errors.append(error)
            if self._may_escape and len(errors) > 2 and not error < errors[-2] / _LEAST_GAIN:
                return None
            count, step = _finer(count), step / _REFINEMENT
        raise ConvergenceError(
            f"with {_MAX_NODES} nodes for each time the error is still {error:.0e}, above tol = {tol:g}. Raise `tol`, "
            "or shorten the run."
        )

    def _seeds(self, quench: _Quench) -> dict[str, np.ndarray]:
        """The amplitudes, in units of their peaks. Long implicit steps would hide that a tiny one is about to grow."""
        peaks = np.abs(quench.parts(quench.rows)[1]).max(axis=0)
        amplitudes = quench.parts(quench.rows[-1])[1] / np.where(peaks > 0, peaks, 1)
        return {" seeds": np.append(amplitudes, 1.0)} if self._may_escape else {}

    def _records(self, quench: _Quench) -> Records:
        job, times = self.job, self.job.knots.times[self.job.knots.outputs]
        rows, amplitudes = quench.parts(quench.rows_at(times, len(quench.times) - 1, _ORDER + 2)[0])
        C, R = rows[:, _CORRELATION], rows[:, _RESPONSE]
        works = (
            times * ((polynomial(w, job.values)(C) * R) @ quench.nodes.weights) for w in self.sphere.works.values()
        )
        scalars = self._scalars(times, R[:, 0], *amplitudes.T, *works)
        scalars = [np.broadcast_to(x, times.shape).astype(float) for x in scalars]
        observed = dict(zip((n for n, o in job.process.observables.items() if not o.is_vector), scalars, strict=False))
        watched = np.array(scalars[len(observed) :]).reshape(-1, len(times)).T
        for name in job.pairs.correlations:
            table = quench.two_times(times, rows, _CORRELATION)
            observed[name] = table + np.tril(table, -1).T
        for name in job.pairs.responses:
            observed[name] = quench.two_times(times, rows, _RESPONSE)
        return Records(observed, watched)
