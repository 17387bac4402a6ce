"""The usual slips of a new user. Each does what was meant, or names its cure."""

import json

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from tests.test_pitfalls import RUN, glass, h, m, motion, s, symmetric, v, xi

entry = rk.models.spherical_quench()
signs = np.random.default_rng(0).choice([-1, 1], (2, 8))
many = rk.Patterns("xi", sp.Symbol("alpha", positive=True) * rk.N, values=(-1, 1))
nu = many.index("nu")
hebbian = rk.SpinDynamics(s, rk.Sum(many[nu] * (many[nu] @ s) / rk.N, nu), update="parallel")
RECALL = {"t": [0, 1], "initial": {s: many[0]}, "rng": 0, "backend": "numpy"}

SLIPS = [
    (lambda: rk.simulate(glass(), N=8, T=1, h=0), r"rk\.monte_carlo"),
    (lambda: rk.monte_carlo(motion(), N=8, T=1), r"rk\.simulate"),
    (lambda: rk.monte_carlo(symmetric(), N=8, T=1), r"`\.hamiltonian`"),
    (lambda: rk.solve(rk.replicate(glass()), T=1), r"`\.ansatz"),
    (lambda: rk.solve(rk.replicate(glass()).landau(3), T=1), r"`\.solve"),
    (lambda: rk.solve(rk.models.hopfield, T=1), "Call it"),
    (lambda: rk.replicate(-h * s.sum()), "Wrap an energy"),
    (lambda: rk.hierarchy({v: -v}), "Wrap the rates"),
    (lambda: rk.simulate(rk.hierarchy(motion()), N=8, **RUN), r"`\.model`"),
    *((lambda verb=verb: verb(entry), "Unpack") for verb in (rk.evolve, rk.simulate, rk.hierarchy, rk.generate)),
    (lambda: rk.draw_disorder(entry, N=8), "Unpack"),
    (lambda: rk.evolve(motion(), t=[1], h=1), "`initial` must"),
    (lambda: rk.simulate(motion(), N=8, initial={v: xi[0]}, h=1), "`t` must"),
    (lambda: rk.simulate(motion(), N=8, seed=0, h=1, **RUN), "`rng=`"),
    (lambda: rk.simulate(motion(), N=8, T=1, h=1, **RUN), "temperature=rk.T"),
    (lambda: rk.solve(symmetric(), T=np.linspace(1, 2, 3), h=0), r"rk\.sweep"),
    (lambda: rk.simulate(motion(), disorder={xi: signs > 0}, h=1, **RUN), "only 0 and 1"),
    (lambda: rk.enumerate_states(rk.models.hopfield(), disorder={"xi": (signs + 1) // 2}, T=1), "only 0 and 1"),
    (lambda: rk.simulate(hebbian, disorder={many: signs.T}, **RECALL), "transpose it, or confirm"),
    (lambda: rk.simulate(hebbian, disorder={many: signs.T}, N=8, **RECALL), "Patterns are rows"),
    (lambda: rk.simulate(hebbian, disorder={many: signs.T}, alpha=0.25, **RECALL), "Patterns are rows"),
    (lambda: rk.save("result.nc", np.ones(2)), "result first"),
]


@pytest.mark.parametrize(("slip", "cure"), SLIPS)
def test_a_slip_names_its_cure(slip, cure):
    with pytest.raises(rk.InvalidInput, match=cure):
        slip()


@pytest.mark.parametrize(("patterns", "size", "load"), [(signs, None, 0.25), (signs[:, :7], 7, 2 / 7), (signs.T, 2, 4)])
def test_supplied_patterns_imply_their_load(patterns, size, load):
    result = rk.simulate(hebbian, disorder={many: patterns}, N=size, **RECALL)
    assert json.loads(result.attrs["parameters"]) == {"alpha": load}
    np.testing.assert_allclose(result["m"][0, 0], patterns @ patterns[0] / patterns.shape[1], atol=1e-14)


def test_bits_are_taken_where_they_are_declared():
    bits = rk.Patterns("xi", 2, values=(0, 1))
    result = rk.simulate(rk.Dynamics({v: bits[1] - v}), disorder={bits: signs > 0}, **RUN | {"initial": {v: bits[0]}})
    assert result["m"][0, 0, 0] == pytest.approx(np.mean(signs[0] > 0))


def test_trajectories_are_compared_by_an_overlap_or_as_arrays_and_say_if_their_parameters_differ():
    theory = rk.evolve(motion(), h=[0.1, 0.3], tol=1e-3, **RUN)
    simulation = rk.simulate(motion(), N=6, rng=0, h=0.3, **RUN)
    same = rk.compare(theory.sel(h=0.3), simulation, m)
    assert same.max_error == rk.compare(theory["m"].sel(h=0.3), simulation["m"]).max_error > 0
    assert "The theory is at" not in repr(same) and rk.cycle(simulation, m).reason == rk.cycle(simulation).reason
    assert "h = 0.1, but the simulation at 0.3" in repr(rk.compare(theory.sel(h=0.1), simulation))


def test_a_notebook_shows_the_steps_of_a_derivation_with_their_titles():
    action = rk.replicate(rk.models.hopfield())
    shown = action.steps._repr_latex_()
    assert all(step.title.partition(":")[0] in shown for step in action.steps)
    assert shown.count("&=") == sum(1 + len(step.definitions) for step in action.steps) + 1  # and that of β
    assert action.steps[0].expr.subs(rk.T, 2) == action.steps[0].expr * rk.T / 2
    assert r"{\xi}^{0}" in shown and "xi[0]" not in shown + sp.latex(action.ansatz(steps=0))
