"""The exponent of DFM's eqs. 57 and 58, for models that the paper does not have."""

import itertools

import numpy as np
import pytest
import sympy as sp
from scipy.special import logsumexp

import replicatk as rk
from tests.statics import RETRIEVAL, hopfield, symmetric

LOAD = 0.2
two, three = rk.Spins("s"), rk.Spins("s", values=(-1, 0, 1))
frozen, tilted = (rk.RandomVector("eta", values=(-1, 2), frozen=kind) for kind in (True, False))


def memory(s, rest):
    xi = rk.Patterns("xi", LOAD * rk.N, values=(-1, 1))
    m, mu = rk.overlap("m", xi, s), xi.index("mu")
    return -rk.N * rk.Sum(m[mu] ** 2, mu) / 2 + rest


def measured(solution, values, gains, is_frozen):
    """−T ln(q_diag − q), by quadrature in logarithms. `gains(s)` has e(s) for each value of the site's disorder."""
    T, n, s = solution.parameters["T"], solution.parameters["n"], np.array(values)[:, None]
    noise = np.linspace(-3, 3, 60_001)
    exponents = np.array([gain + noise * s + LOAD * s**2 / 2 for gain in gains(s)]) / T
    sites = logsumexp(exponents, axis=1)
    weights = n * sites - noise**2 / (2 * LOAD * solution.r)
    pairs = [exponents[:, j] + exponents[:, k] - 2 * sites for j, k in itertools.combinations(range(len(s)), 2)]
    weights -= logsumexp(weights, axis=1 if is_frozen else None, keepdims=True)
    return -T * logsumexp(weights + logsumexp(pairs, axis=0))


SIGNS = list(itertools.product((-1, 1), (-1, 2)))
# The spins, the rest of the energy, n, and e(s) at m = 1.
MODELS = {
    "three states": (three, three @ three / 4, -2, lambda s: [s - s**2 / 4]),
    "three states, far from a kink": (three, -three @ three / 4, -1, lambda s: [s + s**2 / 4]),
    "frozen": (two, -frozen @ two / 10, -1, lambda s: [(xi + eta / 10) * s for xi, eta in SIGNS]),
    "tilted": (two, -tilted @ two / 10, -0.5, lambda s: [(xi + eta / 10) * s for xi, eta in SIGNS]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_activation_energy_is_the_slope_at_low_temperature(name):
    s, rest, n, gains = MODELS[name]
    ansatz = symmetric(memory(s, rest))
    solution = rk.solve(ansatz, T=1e-4, n=n, near=RETRIEVAL)
    expected = float(ansatz.zero_temperature(n).activation({"m[0]": 1}, n=n))
    assert solution.m[0] == pytest.approx(1)
    values = (-1, 0, 1) if s is three else (-1, 1)
    assert measured(solution, values, gains, name == "frozen") == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("values", "n"), [((-1, 2), -1.5), ((-2, -1, 1, 2), -3)])
def test_the_solvers_own_gap_closes_at_that_rate(values, n):
    ansatz = symmetric(memory(rk.Spins("s", values=values), 0))
    limit, cold = ansatz.zero_temperature(n), rk.solve(ansatz, T=0, n=n, near=RETRIEVAL)
    expected = float(limit.activation({x: cold[x] for x in limit.unknowns}, n=n))
    warm = [rk.solve(ansatz, T=expected / k, n=n, near={"m[0]": cold.m[0]}) for k in (20, 25)]
    first, second = (np.log(solution.q_diag - solution.q) for solution in warm)
    assert first - second == pytest.approx(5, abs=0.15)  # a factor √T adds 0.11


@pytest.mark.parametrize("n", [-0.5, 0.5, 3])
def test_free_spins_in_a_tilted_field(n):
    """The site with the field 1 has the gap 2. At n > 0 it is rarer than that with the field 2, by exp(−n/T)."""
    limit = symmetric(-tilted @ two).zero_temperature(n)
    assert limit.activation(n=n) == sp.nsimplify(min(2 + max(n, 0), 4 + max(-n, 0)))


def test_what_has_no_activation_energy_is_refused():
    with pytest.raises(rk.InvalidInput, match="other sign"):
        hopfield.zero_temperature(n=-1).activation(n=1)
    with pytest.raises(rk.NoSolution, match="margin is negative"):
        hopfield.zero_temperature(n=-1).activation(RETRIEVAL, alpha=1.5)
    with pytest.raises(rk.UnsupportedModel, match="more than two values"):
        symmetric(memory(three, -tilted @ three / 10)).zero_temperature(n=-1).activation({"m[0]": 1})
