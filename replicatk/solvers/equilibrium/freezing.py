"""One step whose states are single configurations, as for listed spins under a potential with a jump.

f then falls as √χ, so its maximum lies at χ = 0, which the recursion cannot reach. But a block of x equal replicas
is one replica at the temperature T/x. The best x is that at which the symmetric solution there has no entropy.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from replicatk.language.symbols import T
from replicatk.solvers.parisi.point import Point
from replicatk.solvers.solution import Solution


def is_frozen(point: Point) -> bool:
    """Whether it has stopped just short of such a step, at n = 0."""
    landscape, h = point.landscape, point.landscape.theory.hamiltonian
    is_single = point.steps == 1 and not point.fixed[1] and landscape.n == 0
    # A prior, or a T in the energy, would not go to the temperature T/x with the rest.
    is_plain = not (h.sites.is_spherical or h.spins.is_weighted or h.expr.has(T))
    return is_single and is_plain and point.chi < 1.01 * landscape.units.least_chi


def frozen(close: Solution, symmetric: Callable[[float], Solution]) -> Solution:
    """The limit χ → 0 of a solution that is `close` to it, from the `symmetric` solution at any temperature."""
    bracket = np.array([0.98, 1.02]) / close.beta_x[0]
    if not symmetric(bracket[0]).entropy < 0 < symmetric(bracket[1]).entropy:
        return close
    warm = symmetric(brentq(lambda temperature: symmetric(temperature).entropy, *bracket, xtol=1e-14))
    tilt = np.array([1 / warm.parameters["T"]])
    shared = [*(x.name for x in close.ansatz.hamiltonian.averages), "q_diag", "f"]
    exact = {"q": np.array([warm.q, warm.q_diag]), "x": close.parameters["T"] * tilt, "beta_x": tilt, "energy": warm.f}
    exact |= {"chi": 0.0, "entropy": 0.0, **{name: warm[name] for name in shared}}
    errors = {name: 0 * value + 10 * warm.errors["entropy"] * tilt[0] for name, value in exact.items()}
    return replace(close, values={**close.values, **exact}, errors={**close.errors, **errors, "f": warm.error})
