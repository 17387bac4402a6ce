"""The frozen phase of listed spins under a potential that jumps.

Each state is then a single configuration. Below the temperature at which the symmetric entropy vanishes, the system
stays as it is there: it has one step, with q[1] = q_diag and x = T over that temperature.
"""

import numpy as np
from scipy.optimize import brentq

from replicatk.errors import NoSolution, UnsupportedModel
from replicatk.language.symbols import T
from replicatk.numerics.floats import TINY
from replicatk.solvers.matrix.evolution import settled
from replicatk.solvers.matrix.phase import symmetric_solution
from replicatk.solvers.matrix.request import Request
from replicatk.solvers.matrix.system import MatrixSystem, convexity
from replicatk.solvers.saddle.system import Saddles
from replicatk.solvers.solution import Solution

# The factor by which the temperature rises while the entropy is negative, and how often.
_WARMER, _MOST_RISES = 1.3, 60
# A central difference of fourth order, and its step in n/T, which leaves about 12 digits.
_STENCIL, _STEP_IN_N = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}, 1e-3
# That difference is not among a solution's errors, so an entropy counts as negative only beyond this.
_ENTROPY_MARGIN = 1e-9
# The freezing temperature is found to within rounding.
_TOLERANCE = 1e-14


def _are_listed(system: MatrixSystem) -> bool:
    return all(spin.values for species in system.hamiltonian.species for spin in species.variables)


def entropy_of_the_tilt(system: MatrixSystem, root: Saddles) -> float:
    """(n/T) ∂f/∂n, which a solution's entropy holds beside that of the spins. f is stationary, so the root can stay."""
    temperature, n = root.p[0, :2]
    if not n:
        return 0.0
    arguments = root.arguments.repeat(len(_STENCIL), axis=0)
    arguments[:, root.size + 1] += _STEP_IN_N * temperature * np.array(list(_STENCIL))
    slope = system.residuals(arguments)[:, -1] @ list(_STENCIL.values()) / (_STEP_IN_N * temperature)
    return float(n / temperature * slope)


def entropy_of_states(solution: Solution, of_the_tilt: float) -> float:
    """A prior adds the mean logarithm of its weights to the entropy."""
    return float(solution.entropy - of_the_tilt - solution.values.get("log_prior", 0))


def has_negative_entropy(system: MatrixSystem, solution: Solution, root: Saddles | None = None) -> bool:
    """f falls as n grows. So without the root this is certain only at n ≤ 0."""
    if not _are_listed(system) or "entropy" not in solution.values or (root is None and solution.parameters["n"] > 0):
        return False
    of_states = entropy_of_states(solution, 0 if root is None else entropy_of_the_tilt(system, root))
    return bool(of_states < -solution.errors["entropy"] - solution.errors.get("log_prior", 0) - _ENTROPY_MARGIN)


def may_freeze(system: MatrixSystem, p: np.ndarray) -> bool:
    return _are_listed(system) and any(potential.has_jumps(p) for potential in convexity(system.setting).patterns)


def frozen(request: Request, system: MatrixSystem, root: Saddles) -> Solution:
    """From a root whose entropy is negative. The tilt n/T stays as the temperature rises."""
    h, (temperature, n), where = system.hamiltonian, root.p[0, :2], system.described(root.p[0])
    if h.constraints is h:
        raise NoSolution(f"at {where} the entropy is negative, so the constraints are beyond their capacity.")
    if not temperature or h.expr.has(T) or any(x.declaration.is_weighted for own in h.species for x in own.variables):
        raise UnsupportedModel(
            f"at {where} the equilibrium may be frozen. That is computed at T > 0, for spins without a prior and an "
            "energy without T. A frozen phase is the same at any lower T, so a small one gives the ground state."
        )
    known = {temperature: root}

    def entropy(warm: float) -> float:
        p = root.p.copy()
        p[0, :2] = warm, n * warm / temperature
        nearest = known[min(known, key=lambda other: abs(np.log(other / warm)))]
        x = nearest.x.copy()
        x[:, system.diagonal("chi")] *= nearest.p[0, 0] / warm
        known[warm], _ = settled(system, x, p, steps=3)
        if not len(known[warm]) or p[0, 1] >= 1 or not system.admits(known[warm])[0]:
            raise NoSolution(f"at {where} the entropy is negative, and stays so as far as this phase can be warmed.")
        return float(system.observe(known[warm])["entropy", None][0]) - entropy_of_the_tilt(system, known[warm])

    cold = temperature
    for _ in range(_MOST_RISES):
        if entropy(_WARMER * cold) > 0:
            break
        cold *= _WARMER
    else:
        raise NoSolution(f"at {where} the entropy is negative at any T, so the constraints are beyond their capacity.")
    left = entropy(freezing := brentq(entropy, cold, _WARMER * cold, rtol=_TOLERANCE, xtol=TINY))
    solution = symmetric_solution(request, system, known[freezing])
    if not solution.stable:
        raise NoSolution(
            f"at {where} the symmetry breaks before the phase freezes, which is not computed. Use a higher T."
        )
    return _as_one_step(request, solution, left, temperature, n)


def _as_one_step(request: Request, warm: Solution, left: float, temperature: float, n: float) -> Solution:
    """f is stationary in the freezing temperature. The other quantities are off by about the entropy that is left."""
    doubt = 100 * (abs(left) + warm.errors["entropy"])
    errors = {name: error + (0 if name == "f" else doubt) for name, error in warm.errors.items()}
    values, tilt = dict(warm.values), 1 / warm.parameters["T"]
    for part, own in ((values, tilt), (errors, tilt * doubt)):
        part["q"], part["replicons"] = np.array([part["q"], part["q_diag"]]), np.array([part["replicon"]] * 2)
        part |= {"x": np.array([temperature * own]), "beta_x": np.array([own]), "chi": 0 * part["chi"]}
    values |= {
        "entropy": (warm.entropy - left) / (tilt * temperature),
        "replicons": np.array([warm.replicon, 1.0]),
        "replicon": 1.0,
    }
    parameters = {**warm.parameters, "T": temperature, "n": n}
    return Solution(request.ansatz(1), parameters, values, errors, warm.modes, "one-step")
