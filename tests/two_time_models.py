"""Models whose overlaps do not close, and a measure of agreement for results with errors."""

import numpy as np
import sympy as sp

import replicatk as rk

alpha, gain, eta = sp.symbols("alpha gain eta", real=True)
x, s, spins = rk.Vector("x"), rk.Vector("s"), rk.Spins("spins")
J, u, v = rk.RandomMatrix("J", symmetry=eta), rk.RandomVector("u"), rk.RandomVector("v")
K3, K4 = rk.RandomTensor("K3", order=3), rk.RandomTensor("K4", order=4)
z, rate, up = rk.Multiplier("z", s), x.map(sp.tanh), spins.map(lambda _: 1)


def spherical(energy):
    return rk.Dynamics({s: -rk.grad(energy, s) - z * s}, temperature=rk.T)


three_spin, mixed = spherical(-K3(s)), spherical(-K3(s) - K4(s))
linear = rk.Dynamics({x: gain * (J @ x) - x}, temperature=rk.T)
network = rk.Dynamics({x: gain * (J @ rate) - x})

xi, A = rk.Patterns("xi", count=alpha * rk.N, condensed=24), rk.RandomMatrix("A", "antisymmetric")
m, mu = rk.overlap("m", xi, s), xi.index("mu")


def transverse(phi, patterns=xi, confinement=z * s):
    overlap, nu = rk.overlap("m", patterns, s), patterns.index("nu")
    force = rk.Sum(patterns[nu + 1] * phi(overlap[nu]), nu) - confinement
    return rk.Dynamics({s: force + A @ force})


data = rk.Patterns("data", count=alpha * rk.N, condensed=0)
squared_loss = rk.Sum((data[mu] @ (x - u)) ** 2 / (2 * rk.N), mu)


def both(state):
    return {"C": rk.correlation(state), "R": rk.response(state)}


def scores(result, name, expected, uncertainty=0.0):
    """The deviations in standard errors, where there are any."""
    errors = np.hypot(result[f"{name}_error"].values, uncertainty)
    deviations = (result[name] - expected).values
    assert np.abs(deviations[errors == 0]).max(initial=0) < 1e-6
    return deviations[errors > 0] / errors[errors > 0]


def assert_agree(theory, simulation, bias):
    """Within four and a half standard errors, and a `bias` for the finite size, both of which must be small."""
    comparison = rk.compare(theory, simulation)
    for name, difference in comparison.difference.items():
        allowed = 4.5 * comparison.error[name] + bias
        assert (abs(difference) <= allowed).all(), (name, comparison)
        assert allowed.max() < 0.5 * abs(comparison.theory[name]).max(), name
    return comparison
