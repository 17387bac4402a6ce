"""Landau expansions against the exact f[Q] of a few replicas, and against Dotsenko, Franz and Mézard."""

import dataclasses
import functools
import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings

import replicatk as rk
from replicatk import N, T, n
from replicatk.replica.landau.constants import value
from replicatk.replica.landau.expansion import Term, landau
from replicatk.replica.landau.invariants import product_of
from replicatk.verify.strategies import explicit_parisi_matrices
from tests.language.test_printing import typeset
from tests.replica.landau.exact_free_energy import GAUSSIAN, Model, equally

x = sp.Symbol("x", real=True)

h, y = sp.symbols("h y", real=True)
q = sp.Function("q")
s, three, sphere = rk.Spins("s"), rk.Spins("s", values=(-1, 0, 1)), rk.SphericalSpins("s")
four = rk.Spins("s", values=(-1.5, -0.5, 0.5, 1.5))
J, K, K1 = rk.RandomMatrix("J", "symmetric"), rk.RandomTensor("K", 3, scale=0.5), rk.RandomTensor("B", 1)
eta, coin = rk.RandomVector("eta"), rk.RandomVector("eta", values=(0, 1))
zeta, cold_coin = (
    rk.RandomVector("zeta", values=(-1, 2), frozen=True),
    rk.RandomVector("zeta", values=(0, 1), frozen=True),
)
sparse = rk.Spins("s", values=(-1, 0, 1, 2), weights=(0.15, 0.7, 0.15, 0))
SPARSE = {"values": (-1, 0, 1), "prior": lambda s: 0.7 - 0.55 * s**2}
bent = rk.RandomVector("eta", (0, 1), weights=(0.8, 0.2))
cold_bent = rk.RandomVector("zeta", (0, 1), weights=(0.4, 0.6), frozen=True)
xi = rk.Patterns("xi", 0.3 * N, values=(-1, 1))
free = rk.Patterns("xi", 0.8 * N, condensed=0)


def expanded(energy, *args, **options):
    hamiltonian = energy if isinstance(energy, rk.Hamiltonian) else rk.Hamiltonian(energy)
    return landau(rk.replicate(hamiltonian).theory, *args, **options)


def glass(spins):
    return -(spins @ J @ spins) / 2


def hebb(spins):
    mu = xi.index("mu")
    return -rk.Sum((xi[mu] @ spins) ** 2, mu) / (2 * N)


def soft(spins):
    mu = free.index("mu")
    return rk.Sum(sp.cos(free[mu] @ spins / sp.sqrt(N)) * 2, mu)


def squares(spins):
    return spins.map(lambda v: v**2)


def spin(s, *_):
    return s


# Each Hamiltonian, and the same as a function of the field h for the brute force.
MODELS = {
    "sk": (glass(s) - h * s.sum(), lambda h: Model(energy=lambda d, M: -h * M, functions=[spin])),
    "mixture": (
        glass(s) - K(s) - h * K1(s),
        lambda h: Model(covariance=lambda q: q**2 / 2 + q**3 / 8 + h**2 * q / 2),
    ),
    "three spins": (
        -2 * K(s) - h * s.sum(),
        lambda h: Model(lambda q: q**3 / 2, energy=lambda d, M: -h * M, functions=[spin]),
    ),
    "sphere": (
        glass(sphere) - K(sphere) - h * sphere.sum(),
        lambda h: Model(lambda q: q**2 / 2 + q**3 / 8, None, lambda d, M: -h * M, [spin], grid=np.arange(-19, 20) / 2),
    ),
    "quartic sphere": (
        glass(sphere) + sphere.map(lambda v: v**4).sum() / 5,
        lambda h: Model(
            values=None, energy=lambda d, w: w / 5, functions=[lambda s, *_: s**4], grid=np.arange(-19, 20) / 4.5
        ),
    ),
    "three values": (
        glass(three) + 0.3 * three @ three - h * three.sum(),
        lambda h: Model(values=(-1, 0, 1), energy=lambda d, M: 0.3 * d - h * M, functions=[spin]),
    ),
    "four values": (
        glass(four) + (four @ four) ** 2 / (4 * N),
        lambda h: Model(values=(-1.5, -0.5, 0.5, 1.5), energy=lambda d: d**2 / 4),
    ),
    "ferromagnet": (
        glass(s) - N * ((s.sum() / N) ** 2 / 4 + (s.sum() / N) ** 4) - h * s.sum(),
        lambda h: Model(energy=lambda d, M: -(M**2) / 4 - M**4 - h * M, functions=[spin]),
    ),
    "random fields": (
        glass(s) - h * (eta + zeta) @ s - s.sum() ** 2 / (4 * N),
        lambda h: Model(
            energy=lambda d, w, M: -h * w - M**2 / 4,
            functions=[lambda s, a, b: (a + b) * s, spin],
            tilted=GAUSSIAN,
            frozen=equally(-1, 2),
        ),
    ),
    "hopfield": (
        hebb(s) - h * xi[0] @ s,
        lambda h: Model(
            lambda q: 0 * q,
            energy=lambda d, m: -(m**2) / 2 - h * m,
            functions=[lambda s, a, b: a * s],
            tilted=equally(-1, 1),
            load=0.3,
        ),
    ),
    "three-valued hopfield": (hebb(three), lambda h: Model(lambda q: 0 * q, (-1, 0, 1), load=0.3)),
    "soft patterns": (soft(s), lambda h: Model(lambda q: 0 * q, load=0.8, potential=lambda u: 2 * np.cos(u))),
    "three-valued soft patterns": (
        soft(three) - three @ three,
        lambda h: Model(lambda q: 0 * q, (-1, 0, 1), lambda d: -d, load=0.8, potential=lambda u: 2 * np.cos(u)),
    ),
    "tilted crystal field": (
        glass(three) + 4 * coin @ squares(three) + 20 * (three @ three / N - 0.45) ** 2 * N,
        lambda h: Model(
            values=(-1, 0, 1),
            energy=lambda d, w: 4 * w + 20 * (d - 0.45) ** 2,
            functions=[lambda s, a, b: a * s**2],
            tilted=equally(0, 1),
        ),
    ),
    "frozen crystal field": (
        glass(three) + 2 * cold_coin @ squares(three),
        lambda h: Model(
            values=(-1, 0, 1), energy=lambda d, w: 2 * w, functions=[lambda s, a, b: b * s**2], frozen=equally(0, 1)
        ),
    ),
    "tilted weights": (
        glass(sparse) + 2 * bent @ squares(sparse),
        lambda h: Model(
            **SPARSE, energy=lambda d, w: 2 * w, functions=[lambda s, a, b: a * s**2], tilted=[(0, 0.8), (1, 0.2)]
        ),
    ),
    "frozen weights": (
        glass(sparse) + cold_bent @ squares(sparse),
        lambda h: Model(
            **SPARSE, energy=lambda d, w: w, functions=[lambda s, a, b: b * s**2], frozen=[(0, 0.4), (1, 0.6)]
        ),
    ),
    "weights of a field": (
        glass(s) - h * bent @ s,
        lambda h: Model(energy=lambda d, w: -h * w, functions=[lambda s, a, b: a * s], tilted=[(0, 0.8), (1, 0.2)]),
    ),
    "neither even nor odd": (
        glass(three) + h * three.map(sp.exp).sum(),
        lambda h: Model(values=(-1, 0, 1), energy=lambda d, w: h * w, functions=[lambda s, *_: np.exp(s)]),
    ),
}
LARGE = {"sphere", "quartic sphere", "soft patterns", "three-valued soft patterns"}


def slow(*arguments):
    return pytest.param(*arguments, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "order", "field_order"),
    [
        *((name, 4, 3) for name in ("sk", "mixture", "sphere", "three values", "hopfield", "soft patterns")),
        *((name, 4, 3) for name in ("three-valued hopfield", "four values", "neither even nor odd")),
        ("sk", 6, 1),
        ("three spins", 6, 3),
        ("ferromagnet", 4, 1),
        ("random fields", 4, 2),
        *(slow(name, 4, 3) for name in MODELS if "crystal" in name or name in LARGE - {"sphere", "soft patterns"}),
        *(slow(name, 6, 2) for name in ("mixture", "sphere", "three values", "hopfield", "three-valued hopfield")),
        *(slow(name, 5, 1) for name in ("ferromagnet", "random fields", "three values", "three-valued soft patterns")),
        slow("sk", 8, 3),
        *(pytest.param(name, 4, 3, marks=pytest.mark.slow) for name in MODELS if "weights" in name),
    ],
)
def test_the_error_is_of_the_next_order(name, order, field_order):
    """A wrong term of any lower order would leave an error that falls more slowly."""
    energy, model = MODELS[name]
    theory, size = expanded(energy, order, field_order), 3 if name in LARGE else 4
    shape = np.triu(np.random.default_rng(1).uniform(0.3, 1, (size, size)), 1)
    errors = []
    for scale in {4: [0.02, 0.01, 0.005], 5: [0.02, 0.01], 6: [0.04, 0.02], 8: [0.1, 0.05]}[order]:
        overlaps, field = scale * (shape + shape.T), 0.7 * scale ** (field_order / 2)
        numbers = theory._constants.at({T: sp.Rational(3, 2), n: sp.Integer(size), h: sp.Float(field)})
        errors.append(value(theory(overlaps), numbers) - model(field).free_energy(overlaps, 1.5))
    assert 1e-15 < abs(errors[1]) < abs(errors[0]) / 2 ** (order + 0.75)
    if order == 4:  # without the fifth order, which could hide a small mistake in the fourth
        first, second = (errors[k] - 32 * errors[k + 1] for k in (0, 1))
        assert abs(second) < abs(first) / 2**5.5 + 3e-14


@functools.cache
def sk(order=4):
    return expanded(rk.models.sherrington_kirkpatrick(), order)


@pytest.mark.slow
def test_a_symbolic_prior_must_be_symmetric_and_may_have_a_weight_of_zero():
    with pytest.raises(rk.UnsupportedModel, match="different weights"):
        expanded(glass(rk.Spins("s", weights=(y, 1 - y))))
    theory = expanded(glass(rk.Spins("s", values=(-1, 0, 1), weights=(y / 2, 1 - y, y / 2))))
    assert theory.solve(T=0.95, y=1).q1 == pytest.approx(sk().solve(T=0.95, h=0).q1)
    with pytest.raises(rk.InvalidInput, match="has the weight"):
        theory.solve(T=0.95, y=1.5)


def test_the_full_quartic_term():
    found = [
        sk().coefficient(indices) * -(T**7) for indices in ("ab,ab,ab,ab", "ab ab cb bc", "ab,bc,cd,da", "ab,ab,cd,cd")
    ]
    assert found == [sp.Rational(1, 12), sp.Rational(-1, 4), sp.Rational(1, 8), 0]


def test_the_equations_of_the_paper():
    model = sk().near(T=1).truncated()
    tau, solution = model.tau, model.solution
    q0, q1 = solution.q0, solution.q1
    assert len(model.terms) == 4
    found = [model.coefficient(indices) for indices in ("ab,ab", "ab,bc,ca", "ab,ab,ab,ab", "ab")]
    assert found == [-tau / 2, sp.Rational(-1, 6), sp.Rational(-1, 12), -(h**2) / 2]  # 25
    before, after = sp.Integral(q(y) ** 2, (y, n, x)), sp.Integral(q(y), (y, x, 1))
    body = tau * q(x) ** 2 - x * q(x) ** 3 / 3 - q(x) * before + q(x) ** 4 / 6 + h**2 * q(x)
    assert model.functional == sp.Integral(body / 2, (x, n, 1))  # 26
    assert (
        2 * model.variation == 2 * tau * q(x) - x * q(x) ** 2 - 2 * q(x) * after - before + 2 * q(x) ** 3 / 3 + h**2
    )  # 27
    assert solution.q == rk.ParisiMatrix(1, [q0, x / 2, q1], [2 * q0, 2 * q1])  # 28, 29
    assert [c.lhs for c in solution.conditions] == [tau - q1 + q1**2, 4 * q0**3 / 3 - n * q0**2 - h**2]  # 30
    assert dict(solution.leading) == {q0: sp.Max(0, 3 * n / 4), q1: tau}  # 31, 32
    assert model.surface.lhs == sk().near().surface.lhs == 4 * tau**3 / 3 - n * tau**2 - h**2  # 33


@settings(max_examples=8)
@given(explicit_parisi_matrices(largest=8))
def test_a_parisi_matrix_and_its_array_give_the_same_f(pairs):
    ((matrix, array),) = pairs
    point = {T: 1, h: 2}
    assert sk(6)(matrix).subs(point) == sk(6)(array).subs(point)


@pytest.mark.parametrize("order", [4, slow(5)])
def test_the_functional_and_its_variation_for_every_invariant(order):
    """The words against the sum over the tree. The tetrahedron is no product of the two kinds."""
    extra = {Term(product_of(indices)): sp.S.One for indices in ("ab,ac,ad,bc,bd,cd", "ab,ab,cd,de")}
    theory, trial, change = dataclasses.replace(sk(order), _terms=sk(order)._terms | extra), 1 + 2 * x, x**2 - 3
    point = {T: 1, h: 2, n: sp.Rational(-1, 2)}

    def at_trial(expr):
        return rk.ParisiMatrix(0, expr.subs(point)).subs(q, trial).values[0]

    direct = theory(rk.ParisiMatrix(0, trial + y * change, n=point[n])).xreplace(point)
    assert at_trial(theory.functional) == direct.subs(y, 0)
    assert sp.integrate(sp.expand(at_trial(theory.variation) * change), (x, point[n], 1)) == direct.diff(y).subs(y, 0)


@pytest.mark.parametrize(("replicas", "field"), [(0.05, 0), (-0.5, 0), (0, 0), (-0.5, 0.02), (0, 1e-6), (1e-5, 0)])
def test_the_truncated_model_in_numbers(replicas, field):
    found = sk().near().truncated().solve(T=0.9, n=replicas, h=field)
    q0, q1 = max(np.roots([4 / 3, -replicas, 0, -(field**2)]).real), (1 - np.sqrt(0.6)) / 2
    points = np.linspace(replicas, 1, 41)
    assert found.kind == "continuous"
    assert (found.q0, found.q1, found.x0, found.x1) == pytest.approx((q0, q1, 2 * q0, 2 * q1), rel=1e-8)
    assert found.q(points) == pytest.approx(np.clip(points / 2, q0, q1), abs=1e-12)


@pytest.mark.parametrize(
    ("energy", "point"),
    [
        (glass(s) - h * s.sum(), {"T": 0.96, "n": -0.5, "h": 0.003}),
        slow(glass(s) - K(s) / 2, {"T": 0.97, "n": 0.1}),
        slow(hebb(s), {"T": 1.53, "n": 0.005}),
    ],
)
def test_a_numerical_solution_is_stationary(energy, point):
    theory = expanded(energy)
    found = theory.solve(**point)
    numbers = {T: point["T"], h: point.get("h", 0)}
    assert found.kind == "continuous"
    assert found.q0 > 0
    assert float(theory(found.q).subs(numbers)) == pytest.approx(found.f, abs=1e-14)
    for values in ([1, 0, 0], [0, x / found.x1, 0], [0, 0, 1]):
        bump = rk.ParisiMatrix(0, values, found.q.breaks, n=found.q.n)
        assert abs(theory(found.q + y * bump).subs(numbers).diff(y).subs(y, 0)) < 1e-13


@pytest.mark.parametrize("order", [4, slow(5), slow(6)])
def test_the_series_solution_is_right_to_its_order(order):
    theory = expanded(glass(s) - K(s) / 2 - h * s.sum(), order).near()
    series, errors = theory.solution, []
    for tau in (0.004, 0.002):
        found = theory.solve(tau=tau, n=-0.5, h=tau**1.5)
        numbers = {theory.tau: tau, n: -0.5, h: tau**1.5, series.q0: found.q0, series.q1: found.q1}
        middle = (found.x0 + found.x1) / 2
        shape = series.q.subs(numbers)
        errors.append(
            [
                shape.breaks[1] - found.x1,
                shape(middle) - found.q(middle),
                *(c.lhs.subs(numbers) for c in series.conditions),
            ]
        )
    powers = np.log2(np.abs(np.divide(*np.array(errors, dtype=float))))
    assert (powers > np.array([order - 2, order - 2, order - 1, order]) - 0.2).all()


def test_the_leading_plateaus_where_x_starts_above_zero():
    theory = expanded(glass(s) - K(s)).near()
    series, point = theory.solution, {theory.tau: 1e-4, n: 0.37505}
    found = theory.solve(params=point)
    assert [float(v.subs(point)) for v in series.leading.values()] == pytest.approx([found.q0, found.q1], rel=2e-3)
    assert theory.solve(tau=1e-4, n=0.3).q0 == 0


@pytest.mark.parametrize(
    ("energy", "distance"),
    [
        (hebb(s) - h * s.sum(), 1e-3),
        slow(glass(s) - K(s) - h * s.sum(), 1e-3),
        slow(glass(three) - h * three.sum(), 1e-3),
    ],
)
def test_the_surface_is_where_the_exact_replicon_vanishes(energy, distance):
    theory, ansatz = expanded(energy), rk.replicate(rk.Hamiltonian(energy)).ansatz(steps=0)
    constants = theory._constants
    if constants.unknowns:
        critical = rk.transition(ansatz, "continuous", vary="T", between=(0.7, 0.9), n=0, h=0).parameters["T"]
    else:
        critical = float(theory.critical_temperature)
    replicas = (
        float(
            theory.solution.q.breaks[0]
            .subs({theory.solution.q0: 0, theory.solution.q1: 0, T: critical})
            .subs(dict.fromkeys(constants.unknowns, critical))
        )
        - distance
    )
    numbers = constants.at({T: sp.Float(critical - distance), n: sp.Float(replicas), h: sp.S.Zero})
    del numbers[h]
    field = float(max(sp.solve(theory.surface.lhs.xreplace(numbers), h)))
    below, above = (rk.solve(ansatz, T=critical - distance, n=replicas, h=c * field).replicon for c in (0.98, 1.02))
    assert below < 0 < above


@pytest.mark.parametrize(
    ("energy", "point"),
    [
        (MODELS["random fields"][0], {"T": 1.3, "n": -0.7, "h": 0.02}),
        (MODELS["three values"][0], {"T": 0.8, "n": 0.6, "h": 0.005}),
        slow(glass(three) + 2 * coin @ squares(three), {"T": 0.655, "n": 0.5}),
        slow(glass(three) + 2 * coin @ squares(three), {"T": 0.8, "n": 0}),
        slow(MODELS["quartic sphere"][0], {"T": 0.99, "n": 0.5}),
    ],
)
def test_it_meets_the_exact_theory_at_any_n(energy, point):
    found, exact = (
        expanded(energy, 4, 2).solve(**point),
        rk.solve(rk.replicate(rk.Hamiltonian(energy)).ansatz(), **point),
    )
    assert found.q0 == found.q1 == pytest.approx(exact.q, rel=0.01, abs=1e-12)
    assert found.f == pytest.approx(exact.f, abs=1e-8)


def test_the_spherical_model_breaks_no_more_than_eq_36_needs():
    theory = expanded(glass(sphere)).near()
    quenched, tilted = (theory.solve(T=0.98, n=replicas) for replicas in (0, -1))
    assert (quenched.kind, tilted.kind) == ("replica symmetric", "one step")
    assert quenched.q1 == pytest.approx(0.02, abs=1e-4)  # q = 1 − T
    assert (tilted.q0, tilted.x0, tilted.q1, tilted.f) == pytest.approx((0, 0, quenched.q1, quenched.f), abs=1e-13)


def test_a_hard_constraint():
    alpha = sp.Symbol("alpha", positive=True)
    patterns = rk.Patterns("xi", alpha * N, condensed=0)
    mu = patterns.index("mu")
    u = patterns[mu] @ s / sp.sqrt(N)
    theory = expanded(rk.Sum(sp.Piecewise((0, (u > -1) & (u < 1)), (sp.oo, True)), mu))
    inside = float(sp.erf(1 / sp.sqrt(2)))
    critical = (inside / (2 * np.exp(-0.5) / np.sqrt(2 * np.pi))) ** 2
    below, above = (theory.solve(T=1, alpha=c * critical) for c in (1 - 1e-6, 1 + 1e-6))
    assert (below.q1, below.f) == pytest.approx((0, -np.log(2) - (1 - 1e-6) * critical * np.log(inside)), abs=1e-13)
    assert above.q1 > 0


def test_names_of_the_user_stay_apart():
    tau, own, q0 = sp.symbols("tau x q0", positive=True)
    theory = expanded(tau * glass(s) - own * q0 * s.sum()).near().truncated()
    found = theory.solve(T=1.8, tau=2, x=0.01, q0=4, n=-0.5)
    assert found.q0 == pytest.approx(sk().near().truncated().solve(T=0.9, h=0.02, n=-0.5).q0)
    assert len({symbol.name for symbol in theory.solution.conditions[1].free_symbols}) == 5
    assert theory.variation.has(own) and not theory.variation.has(q(own))


def test_it_prints_pickles_and_cannot_be_changed():
    model = sk().near()
    for thing in (model, sk(), expanded(MODELS["three values"][0]), model.terms):
        assert typeset(sp.latex(thing).replace(r"&\quad", "")) in thing._repr_latex_().replace(r"&\quad", "")
    assert model.variation == pickle.loads(pickle.dumps(model)).variation
    found = model.solve(T=0.98, h=0)
    assert pickle.loads(pickle.dumps(found)).q == found.q
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.order = 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: expanded(rk.models.perceptron()), "not even"),
        (lambda: expanded(glass(rk.Spins("s", values=(0, 1)))), "mean that is not 0"),
        (lambda: expanded(-(s.sum() ** 2) / N), "does not depend on Q"),
        (lambda: expanded(glass(s) - abs(s.sum())), "no power series"),
        (lambda: expanded(glass(three) + eta @ squares(three)), "Gaussian disorder `eta`"),
        (lambda: expanded(glass(s), 1), "at least 2"),
        (lambda: expanded(glass(s), 10**6), "up to order 8"),
        (lambda: expanded(-K(s)).solve(T=0.5), "discontinuous"),
        (lambda: expanded(-K(s)).surface, "discontinuous"),
        (lambda: expanded(glass(three)).near(), "no closed form"),
        (lambda: expanded(glass(sphere)).solution, "no continuous piece"),
        (lambda: expanded(glass(sphere) - K(sphere)).solve(T=0.98), "one step"),
        (lambda: expanded(glass(s) - s.sum() ** 2 / N).solve(T=0.98), "no stable paramagnet"),
        (lambda: expanded(hebb(s)).solve(T=0.9), "no stable paramagnet"),
        (lambda: expanded(glass(s) - s.sum() ** 2 / (2 * N) - h * s.sum()).near(), "critical too"),
        (lambda: sk(3).solution, r"landau\(4\)"),
        (lambda: sk(3).solve(T=0.98, n=-1, h=0.001), r"landau\(4\)"),
        (lambda: sk().near(T=2), "not critical"),
        (lambda: sk().coefficient("ab,bc,cd,de,ea"), r"landau\(5\)"),
        (lambda: sk().solve(T=0.9), "no value for `h`"),
        (lambda: sk().solve(T=0, h=0), "T > 0"),
        (lambda: sk().near().solve(T=0.9, tau=0.1, h=0), "either"),
        (lambda: sk().near().truncated().solve(T=0.5, h=0), "near the transition"),
        (lambda: sk()([[0, 1], [2, 0]]), "symmetric"),
    ],
)
def test_what_has_no_answer_is_refused(call, message):
    with pytest.raises(rk.ReplicatkError, match=message):
        call()
