"""The growth of small volumes under the theory, by Benettin's method with the derived Jacobian."""

import numpy as np

from replicatk.errors import InvalidInput
from replicatk.semantics.parameters import Values
from replicatk.solvers.attractors.motion import FlowOrMap, integrated
from replicatk.solvers.attractors.problem import AttractorProblem

_TOLERANCE = 1e-8
# The tangent vectors are made orthonormal again before one has grown or shrunk by more than about e to this power.
_GROWTH = 3.0
# A small variable may grow, so the tolerance is relative down to these sizes of the state and of a tangent vector.
_SMALL_STATE, _SMALL_TANGENT = 1e-3, 1e-2
# A stretch may be this much longer than the one before. The last may be longer too, so that no sliver is left.
_LENGTHENING, _LAST_STRETCH = 1.5, 1.2


@np.errstate(all="ignore")
def growth_of_theory(problem: AttractorProblem, values: Values, times: np.ndarray, count: int) -> np.ndarray:
    """For each time, the logarithm of the factor by which each of `count` orthogonal directions has grown."""
    equations, p, size = problem.equations, problem.equations.row(values), problem.equations.size
    equations.require_smooth("a Lyapunov exponent")
    if count > (most := size - len(equations.formulas.constraints)):
        raise InvalidInput(f"the theory has {most} free variables, and so many exponents. `count` cannot be {count}.")
    motion, x = FlowOrMap(equations, p), problem.start(values)

    def orthonormal(x: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        allowed = equations.allowed_directions(x, p)
        q, r = np.linalg.qr(allowed.T @ vectors)
        return allowed @ q, np.log(np.abs(np.diag(r)))

    def rate(y: np.ndarray, time: float) -> np.ndarray:
        rates, jacobians = motion.linearised(y[None, :size])
        return np.append(rates, jacobians[0] @ y[size:].reshape(size, count))

    vectors, _ = orthonormal(x, np.random.default_rng(0).normal(size=(size, count)))
    floors = _TOLERANCE * np.append(_SMALL_STATE * motion.units, np.full(size * count, _SMALL_TANGENT))
    length = min(times[-1], 1 / np.abs(motion.linearised(x[None])[1]).sum(axis=2).max())
    now, total, found = 0.0, np.zeros(count), []
    for time in times:
        while now < time:
            if equations.is_map:
                step, vectors = 1.0, motion.linearised(x[None])[1][0] @ vectors
                x = motion.states(x, np.array([now, now + 1]))[1]
            else:
                step = time - now if time - now < _LAST_STRETCH * length else length
                y = integrated(rate, np.append(x, vectors), np.array([now, now + step]), _TOLERANCE, atol=floors)[1]
                x, vectors = y[:size], y[size:].reshape(size, count)
            vectors, growth = orthonormal(x, vectors)
            length = min(_LENGTHENING * length, step * _GROWTH / np.abs(growth).max())
            now = time if step == time - now else now + step
            total = total + growth
        found.append(total)
    return np.array(found)
