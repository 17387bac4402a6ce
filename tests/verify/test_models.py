"""`rk.verify.model` passes on the catalogue and on models in none, and says what it did not check."""

import pytest
import sympy as sp
from hypothesis import given, settings

import replicatk as rk
from replicatk import N, T, models, t

CATALOGUE = {
    **{name: getattr(models, name) for name in models.__all__ if name != "CatalogueEntry"},
    "noisy quench": lambda: models.spherical_quench(T),
    "nonlinear filter": lambda: models.hidden_neurons(f=lambda x: 1 + x**2),
    "box kernel": lambda: models.delayed_sequence(kernel="box"),
    "delayed Glauber spins": lambda: models.delayed_sequence(update="glauber", temperature=T),
    "frozen field": lambda: models.random_field_sk(frozen=True),
    "spherical p-spin": lambda: models.p_spin(4, spherical=True),
    "few patterns": lambda: models.hopfield(3),
    "two condensed": lambda: models.hopfield(condensed=2),
    "binary perceptron": lambda: models.perceptron(spherical=False),
}
DYNAMICS = {
    "rates",
    "truncation",
    "disorder averages",
    "short-time series",
    "Lanczos closure",
    "kernels",
    "numpy backend",
}
STATICS = {
    "disorder averages",
    "free energy",
    "symmetric ansatz",
    "replicon",
    "anomalous modes",
    "one-step ansatz",
    "gradients",
    "solver's code",
}

a, tau, alpha = sp.symbols("a tau alpha", positive=True)
c, p, h = sp.symbols("c p h")
u, v, eta = rk.Vector("u"), rk.Vector("v"), rk.RandomVector("eta")
xi, zeta = rk.Patterns("xi", p), rk.Patterns("zeta", 3, values=(-1, 0, 2))
A, J, K = rk.RandomMatrix("A", "antisymmetric", a), rk.RandomMatrix("J", "symmetric", 0.7), rk.RandomTensor("K", 3, a)
m, mu, nu, g = rk.overlap("m", xi, u), xi.index("mu"), zeta.index("nu"), rk.Multiplier("g", u)
x, y = rk.Hidden("x", xi), rk.Hidden("y")
s, three, sphere = rk.Spins("s"), rk.Spins("s", (-1, 0, 2)), rk.SphericalSpins("s")
many = rk.Patterns("many", alpha * N, values=(-2, 2))
free = rk.Patterns("free", 2 * N, condensed=0)


def recall(signal):
    return rk.Dynamics({u: rk.Sum(xi[mu + 1] * signal, mu) + A @ u - g * u})


def hebb(spins, patterns, function=lambda overlap: overlap):
    index = patterns.index()
    return rk.Sum(patterns[index + 1] * function(patterns[index] @ spins / N), index)


def over(patterns, potential, spins):
    return rk.Sum(potential(patterns[patterns.index()] @ spins / sp.sqrt(N)), patterns.index())


# Each with the checks that have nothing to check in it.
OWN = {
    "two noisy vectors": (
        lambda: rk.Dynamics({u: v - g * u + 0.3 * hebb(u, xi), v: J @ u - c * v + A @ v}, {u: T, v: 2 * T * (1 + t)}),
        {"kernels"},
    ),
    "soft sphere of another radius": (
        lambda: rk.Dynamics({u: J @ u + eta - a * (u @ u - 2 * N) * (u + A @ u)}, T),
        {"kernels"},
    ),
    "hidden": (
        lambda: rk.Dynamics(
            {u: rk.Sum(xi[mu - 1] * x[mu], mu) - y * u, x[mu]: sp.tanh(m[mu + 1]) - x[mu], y: u @ u / N - 1}
        ),
        {"kernels", "truncation"},
    ),
    "maps of the disorder": (
        lambda: rk.Dynamics({u: zeta[0].map(sp.exp) * (u.sum() / N) + eta.map(lambda e: e**2) + J @ u - u}),
        {"kernels"},
    ),
    "softmax": (
        lambda: rk.Dynamics({u: hebb(u, zeta, lambda e: sp.exp(a * e)) / rk.Sum(sp.exp(a * zeta[nu] @ u / N), nu) - u}),
        {"kernels", "truncation"},
    ),
    "no disorder": (lambda: rk.Dynamics({u: u * (1 - u @ u / N)}), {"kernels", "truncation", "disorder averages"}),
    "scalars": (lambda: rk.Dynamics({y: 1 - c * y**2}), {"kernels", "truncation", "disorder averages"}),
    "undefined function": (
        lambda: recall(sp.Function("phi")(m[mu])),
        {"kernels", "numpy backend", "Lanczos closure"},
    ),
    "oscillating kernel": (lambda: recall(rk.delayed(m[mu] ** 2, t * sp.cos(c * t) * sp.exp(-t / tau))), set()),
    "history": (
        lambda: recall(rk.delayed(m[mu], 1 / (1 + t) ** 2) + rk.delayed(m[mu - 1], sp.DiracDelta(t - tau))),
        {"numpy backend", "short-time series", "Lanczos closure"},
    ),
    "a memory of a memory": (lambda: recall(rk.delayed(rk.delayed(m[mu], sp.exp(-t)), sp.exp(-2 * t))), set()),
    "a jump": (
        lambda: rk.Dynamics({u: hebb(u, zeta, lambda e: sp.sign(e - 5)) - g * u}),
        {"kernels", "truncation"},
    ),
    "rate network": (lambda: rk.Dynamics({u: J @ u.map(sp.tanh) - u}), DYNAMICS - {"numpy backend"}),
    "three states": (lambda: rk.SpinDynamics(three, hebb(three, zeta) + eta * c, T), {"kernels"}),
    "Gaussian patterns": (lambda: rk.SpinDynamics(s, hebb(s, xi, sp.sin), update="parallel"), {"kernels"}),
    "spin glass in motion": (lambda: rk.SpinDynamics(s, J @ s, T), {"kernels", "rates"}),
    "mixed spins": (
        lambda: rk.Hamiltonian(-K(three) + 0.3 * three @ J @ three - (three @ three) ** 2 / (9 * N) - eta @ three),
        set(),
    ),
    "Gaussian overlap": (lambda: rk.Hamiltonian(-K(s) - (eta @ s) ** 2 / N - h * s.sum()), set()),
    "soft sphere": (
        lambda: rk.Hamiltonian(-K(sphere) + sphere.map(lambda e: e**4).sum() / 5 + c * sphere @ sphere),
        set(),
    ),
    "two families": (
        lambda: rk.Hamiltonian(over(many, lambda e: -(e**2) / 8, s) + over(free, lambda e: sp.Max(0, 1 - e), s)),
        set(),
    ),
    "strong couplings": (lambda: rk.Hamiltonian(-10 * s @ J @ s - 30 * s.sum()), set()),
    "a corner at a site": (lambda: rk.Hamiltonian(-K(s) + (s + eta).map(abs).sum()), set()),
    "a window": (lambda: rk.Hamiltonian(over(free, lambda e: sp.Piecewise((0, abs(e) < 1), (sp.oo, True)), s)), set()),
    "a tensor of order 1": (lambda: rk.Hamiltonian(-rk.RandomTensor("L", 1)(three) - h * three.sum()), {"gradients"}),
    "free sphere": (lambda: rk.Hamiltonian(-h * sphere.sum()), {"one-step ansatz"}),
    "ferromagnet": (lambda: rk.Hamiltonian(-N * sp.cos(s.sum() / N) - h * s.sum()), {"one-step ansatz"}),
}


def uncompiled(model):
    names = STATICS if isinstance(model, rk.Hamiltonian) else DYNAMICS
    names = {"rates", "kernels", "numpy backend"} if isinstance(model, rk.SpinDynamics) else names
    return rk.verify.model(model, checks=names)


@pytest.mark.slow
@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue(name):
    model = CATALOGUE[name]()
    report = rk.verify.model(model)
    if isinstance(model, rk.Hamiltonian):
        assert set(report.passed) >= STATICS - {"one-step ansatz"} | ({"enumeration"} if model.spins.values else set())
    else:
        assert {"rates", "numba backend"} <= set(report.passed)
    assert not any("no finite value" in reason for reason in report.skipped.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", OWN)
def test_a_model_in_no_catalogue(name):
    build, idle = OWN[name]
    assert set(uncompiled(build()).skipped) == idle


@pytest.mark.slow
@settings(max_examples=15)
@given(rk.verify.strategies.dynamics())
def test_drawn_dynamics(drawn):
    assert {"rates", "numpy backend"} <= set(uncompiled(drawn.model).passed)


@pytest.mark.slow
@settings(max_examples=12)
@given(rk.verify.strategies.hamiltonians(values=[(-1, 1), (0, 1), (-1, 0.5, 2), None]))
def test_drawn_hamiltonians(drawn):
    assert {"free energy", "symmetric ansatz"} <= set(uncompiled(drawn.hamiltonian).passed)


@pytest.mark.slow
def test_the_gpu_backend_is_checked_where_there_is_one(cupy):
    assert rk.verify.model(models.transverse_force(), checks="cupy backend").passed == ["cupy backend"]


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0, 0.1, 0.5])
@pytest.mark.parametrize("name", ["sherrington_kirkpatrick", "hopfield", "nonreciprocal_hopfield"])
def test_a_low_temperature_raises_no_false_alarm(name, temperature):
    idle = {"kernels", "cupy backend", "tangent dynamics"} | ({"Jacobian"} if temperature == 0 else set())
    idle |= {"Laplace's limit"} if name == "sherrington_kirkpatrick" else set()
    assert set(rk.verify.model(CATALOGUE[name](), T=temperature).skipped) <= idle


ALL_STEPS = {"two-step ansatz", "three-step ansatz", "Parisi's recursion"}
FURTHER = {
    "Gaussian overlap": {*ALL_STEPS, "zero temperature", "Landau expansion", "Monte Carlo"},
    "soft sphere": {"two-step ansatz", "Parisi's recursion", "Landau expansion", "Monte Carlo"},
    "two families": {"Parisi's recursion", "zero temperature", "Monte Carlo"},
    "a tensor of order 1": {*ALL_STEPS, "zero temperature", "Monte Carlo"},
    "ferromagnet": {"Laplace's limit", "Monte Carlo"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FURTHER)
def test_further_steps_limits_expansions_and_sampling(name):
    assert not rk.verify.model(OWN[name][0](), checks=FURTHER[name]).skipped


def test_the_report_lists_what_ran_and_what_does_not_apply():
    report = rk.verify.model(models.hopfield(2), checks=["free energy", "one-step ansatz"], T=3)
    assert report.passed == ["free energy"]
    assert "nothing couples" in report.skipped["one-step ansatz"]
    assert "nothing couples" in str(report) and "nothing couples" in report._repr_html_()


def test_a_model_on_which_no_check_runs_does_not_pass():
    with pytest.raises(rk.verify.Inconclusive, match="no finite value"):
        rk.verify.model(rk.Dynamics({u: u * sp.log(-a)}), checks="rates")


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (s.sum(), {}, "rk.Hamiltonian"),
        (models.hopfield(), {"checks": ["rates"]}, "names among"),
        (models.hopfield(), {"beta": 1}, "neither an option"),
        (models.hopfield(), {"alpha": -1}, "assumptions"),
    ],
)
def test_bad_input(model, options, reason):
    with pytest.raises(rk.InvalidInput, match=reason):
        rk.verify.model(model, **options)
