"""Claims as users write them. Each true one stands, and each false one is refuted at an example that holds up."""

import contextlib
import pickle
import subprocess
import sys

import hypothesis
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import replicatk as rk
from replicatk import N, T, n, t
from replicatk.verify import (
    Counterexample,
    Inconclusive,
    identity,
    negative_semidefinite,
    nonnegative,
    nonpositive,
    positive_semidefinite,
)
from tests.cases import first_quick

x, y, h, q, q0, q1, x1, p, z = sp.symbols("x y h q q0 q1 x1 p z")
a, alpha = sp.symbols("a alpha", positive=True)
k = sp.Symbol("k", integer=True, nonnegative=True)
sigma, v, eta = rk.Vector("sigma"), rk.Vector("v"), rk.RandomVector("eta")
s, three, sphere = rk.Spins("s"), rk.Spins("three", (-1, 0, 1)), rk.SphericalSpins("sphere")
xi, binary, many = rk.Patterns("xi", p), rk.Patterns("binary", 3, values=(-1, 1)), rk.Patterns("many", alpha * N)
A, B = rk.RandomMatrix("A", "antisymmetric", scale=a), rk.RandomMatrix("B", "antisymmetric")
J, K = rk.RandomMatrix("J", "symmetric"), rk.RandomTensor("K", 3)
m, mu, nu, hidden = rk.overlap("m", xi, sigma), xi.index("mu"), xi.index("nu"), rk.Hidden("w", xi)
F = sp.Function("F")
RS, STEP, LINE = rk.ParisiMatrix(1, q), rk.ParisiMatrix(1, [q0, q1], [x1]), rk.ParisiMatrix(1, a * x)
FLOATS = rk.ParisiMatrix(1, [0.1, 0.3], [0.4], n=-0.5)
TINY = sp.Rational(1, 10**30)


def gram(count):
    """The Gram determinant of σ, Jσ, …, which vanishes by Cayley and Hamilton for N < count."""
    return sp.Matrix(count, count, lambda i, j: sigma @ J ** (i + j) @ sigma).det(method="berkowitz")


def sk():
    return rk.replicate(rk.models.sherrington_kirkpatrick()).ansatz()


def gaussian(integrand):
    return sp.Integral(integrand * sp.exp(-(z**2) / 2), (z, -sp.oo, sp.oo)) / sp.sqrt(2 * sp.pi)


def field():
    return (sp.sqrt(q) * z + sp.Symbol("h", real=True)) / T


PROVED = {
    "antisymmetry": lambda: identity(sigma @ A @ sigma, 0),
    "spins": lambda: identity(s @ s, N),
    "sphere": lambda: identity(sphere @ sphere / N, 1.0),
    "shift": lambda: identity(rk.Sum(xi[mu + 1] * m[mu], mu), rk.Sum(xi[mu] * m[mu - 1], mu)),
    "overlap": lambda: identity(N * m[mu + 1], xi[mu + 1] @ sigma),
    "symbolic power": lambda: identity(v @ A**k @ sigma, (-1) ** k * (sigma @ A**k @ v)),
    "transpose": lambda: identity((A @ J).T, -J @ A),
    "zero vector": lambda: identity(rk.grad(sigma @ A @ sigma, sigma), 0),
    "gradient": lambda: identity(rk.grad(sigma.map(sp.cosh).sum(), sigma), sigma.map(sp.sinh)),
    "average": lambda: identity(rk.average(eta @ A**2 @ eta), -(a**2) * (N - 1)),
    "decimals": lambda: identity(0.1 * (sigma @ v), (sigma / 10) @ v),
    "functions": lambda: identity(1 - sp.tanh(x) ** 2, sp.cosh(x) ** -2),
    "complex": lambda: identity(sp.Eq(sp.exp(sp.I * x), sp.cos(x) + sp.I * sp.sin(x))),
    "hidden": lambda: identity(
        rk.grad(rk.Sum(hidden[mu] * hidden[mu + 1], mu), hidden[nu]), hidden[nu + 1] + hidden[nu - 1]
    ),
    "square": lambda: negative_semidefinite(A @ A),
    "square of a sum": lambda: negative_semidefinite((A + B) ** 2 - 3 * J**2),
    "symbolic square": lambda: positive_semidefinite(J ** (2 * k)),
    "norm": lambda: nonnegative((A @ sigma - v) @ (A @ sigma - v)),
    "form": lambda: nonpositive(sigma @ A**2 @ sigma),
    "sum of squares": lambda: nonnegative(rk.Sum(m[mu] ** 2, mu)),
    "SymPy matrix": lambda: negative_semidefinite(-sp.Matrix([[1, x], [x, x**2 + a]])),
    "array": lambda: negative_semidefinite(np.array([[-1.0, 0.1], [0.1, -0.01]])),
    "trace": lambda: identity((RS**3).trace(), (1 + (n - 1) * q) ** 3 + (n - 1) * (1 - q) ** 3),
    "inverse": lambda: identity(STEP @ STEP.inverse(), rk.Identity),
    "explicit": lambda: identity(STEP.subs({n: 4, x1: 2}) ** 2, STEP.subs({n: 4, x1: 2}).as_explicit() ** 2),
    "Parisi square": lambda: negative_semidefinite(-(RS @ RS)),
}
TESTED = {
    "Cauchy-Schwarz": lambda: nonnegative((sigma @ sigma) * (v @ v) - (sigma @ v) ** 2),
    "bounded overlap": lambda: nonpositive(binary[0] @ s - N),
    "three values": lambda: identity(three.map(lambda u: u**3), three),
    "rounded floats": lambda: identity(0.1 * x + 0.2 * x + x / 3.0, 0.3 * x + x / 3),
    "cancelled floats": lambda: identity((0.1 + 0.2 - 0.3) * x + ((1 + 1e-3) - 1) * y, 1e-3 * y),
    "floats in a Parisi matrix": lambda: identity(a * FLOATS @ FLOATS.inverse(), a * rk.Identity),
    "Gram matrix": lambda: positive_semidefinite(sp.Matrix([[v @ v, v @ sigma], [v @ sigma, sigma @ sigma]])),
    "far tail": lambda: nonnegative(1 - sp.tanh(1000 * (sigma @ v)) ** 2),
    "components": lambda: nonnegative(sigma.map(lambda u: sp.exp(u) - 1 - u)),
    "corners": lambda: identity(
        sigma.map(lambda u: sp.Piecewise((u, u > 0), (0, True))).sum(), (sigma + sigma.map(abs)).sum() / 2
    ),
    "condition": lambda: nonnegative(x * (1 - x), where=[x >= 0, x <= 1]),
    "fixed size": lambda: identity(gram(3), 0, N=2),
    "tensor": lambda: nonpositive(K(s) ** 2 - K(s) ** 2 * (s @ s)),
    "many patterns": lambda: nonnegative(rk.Sum((many[many.index()] @ s) ** 2, many.index()) - (many[0] @ s) ** 2),
    "undefined function": lambda: nonnegative(sp.cosh(rk.grad(F(m[0]), sigma) @ v) - 1),
    "series": lambda: identity(sp.Sum(sp.Symbol("j"), (sp.Symbol("j"), 1, k)), k * (k + 1) / 2),
    "geometric series": lambda: identity(sp.Sum(x**k, (k, 0, sp.oo)), 1 / (1 - x)),
    "a power too high to expand": lambda: identity(
        (x + y + z + q + 1) ** 24, sp.expand((x + y + z + q + 1) ** 2) ** 12
    ),
    "memory": lambda: identity(rk.delayed(1, sp.exp(-t)), 1 - sp.exp(-t)),
    "Gaussian average": lambda: identity(
        sk().equations[sk().hamiltonian.q].subs(n, 0), gaussian(sp.tanh(field()) ** 2)
    ),
    "narrow peak": lambda: identity(
        sp.Integral(sp.exp(-(10**6) * N * (z - 30 * h) ** 2), (z, -sp.oo, sp.oo)), sp.sqrt(sp.pi / N) / 1000
    ),
    "singular end": lambda: identity(
        sp.Integral(sp.log(z) + 1 / sp.sqrt(z), (z, 0, a)), a * sp.log(a) - a + 2 * a**0.5
    ),
    "derivative of a corner": lambda: identity(sp.Derivative(abs(x), x), sp.sign(x)),
    "an equation as a condition": lambda: identity(x**2, 4 * y**2, where=sp.Eq(x, 2 * y)),
    "log det": lambda: identity(RS.log_det(), sp.log(1 + (n - 1) * q) + (n - 1) * sp.log(1 - q)),
    "Parisi overlaps": lambda: positive_semidefinite(STEP, where=[q0 >= 0, q1 >= q0, q1 <= 1, n >= 0]),
}
FALSE = {
    "sign": lambda: identity(v @ A @ sigma, sigma @ A @ v),
    "shifted index": lambda: identity(rk.Sum(xi[mu + 1] * m[mu], mu), rk.Sum(xi[mu - 1] * m[mu], mu)),
    "dropped transpose": lambda: identity((A @ J).T, J @ A),
    "n for n - 1": lambda: identity((RS @ RS).trace(), n * (1 + n * q**2)),
    "one in a million": lambda: identity(sigma @ J @ v * (1 + 1e-6), v @ J @ sigma),
    "1e-30": lambda: identity(sp.tanh(m[0]) * (1 + TINY), sp.sinh(m[0]) / sp.cosh(m[0])),
    "1e-30 in a form": lambda: negative_semidefinite(A @ A + TINY * rk.Identity),
    "symbolic power": lambda: identity(v @ A**k @ sigma, sigma @ A**k @ v),
    "odd power": lambda: identity(sigma @ A**k @ sigma, 0),
    "large N only": lambda: identity(rk.average(eta @ A**2 @ eta / N), -(a**2)),
    "self-averaging": lambda: identity(eta @ eta / N, 1),
    "Cayley-Hamilton": lambda: identity(gram(5), 0),
    "three sites": lambda: identity(A**3 @ B @ A - A @ B @ A**3, 0),
    "many sites": lambda: nonpositive(s.sum() - 100),
    "not for one site": lambda: nonnegative((sigma @ sigma) * (N - 2)),
    "shifts coincide": lambda: identity(rk.delta(mu + 2, mu), 0),
    "far shifts coincide": lambda: identity(rk.delta(mu + 7, mu), rk.delta(mu + 1, mu)),
    "few patterns only": lambda: identity(m[mu + 60], m[mu]),
    "three values": lambda: identity(three @ three, N),
    "sphere": lambda: nonpositive(sphere.map(lambda u: u**4).sum() - N),
    "tensor": lambda: identity(K(s), 0),
    "aligned": lambda: nonnegative((1 - TINY) * (sigma @ sigma) * (v @ v) - (sigma @ v) ** 2, where=N > 3),
    "all aligned": lambda: nonpositive(sum((pattern @ s) ** 2 for pattern in binary) - 3 * N**2 + sp.Max(0, N - 6)),
    "one in a million of very little": lambda: identity(1e-20 / 3 * (1 + 1e-6) * x, 1e-20 / 3 * x),
    "narrow dip": lambda: nonnegative((x - sp.pi) ** 2 - 1e-10),
    "narrow dip in a plane": lambda: nonnegative((x - sp.E) ** 2 + (y * x - 7) ** 2 - 1e-8),
    "dip in an overlap": lambda: nonnegative((sigma @ J @ v - sp.sqrt(7)) ** 2 - 1e-6),
    "window": lambda: identity(sp.Piecewise((1, (x > 0.301) & (x < 0.302)), (0, True)), 0),
    "far out": lambda: nonpositive(m[0] - 1e5),
    "root": lambda: identity(sp.sqrt(x**2), x),
    "logarithm": lambda: identity(sp.log(x**2), 2 * sp.log(x)),
    "wall": lambda: identity(sp.Piecewise((0, m[0] > -1), (sp.oo, True)), 0),
    "undefined function": lambda: identity(rk.grad(N * F(m[0]), sigma), xi[0] * F(m[0])),
    "hidden": lambda: identity(hidden[mu + 1], hidden[mu]),
    "memory": lambda: identity(rk.delayed(m[0], sp.exp(-t)), m[0] * (1 - sp.exp(-t))),
    "Gaussian average": lambda: identity(sk().magnetization.subs(n, 0) * (1 + 1e-6), gaussian(sp.tanh(field()))),
    "square": lambda: negative_semidefinite(J @ J),
    "product": lambda: negative_semidefinite(A @ B + B @ A),
    "zero diagonal": lambda: negative_semidefinite(J),
    "SymPy matrix": lambda: negative_semidefinite(sp.Matrix([[-1, x], [x, -(10**6)]])),
    "Parisi product": lambda: identity(STEP @ STEP, STEP.hadamard(STEP)),
    "continuous": lambda: identity(LINE, rk.ParisiMatrix(1, a * (1 + n) / 2)),
    "Parisi at n < 0": lambda: positive_semidefinite(RS, where=[q > 0, q < 1]),
    "one whole number": lambda: nonnegative(90 * abs(k - 37) - 1),
    "sixteen equal patterns": lambda: nonnegative(15 * rk.Sum(m[mu] ** 2, mu) - rk.Sum(m[mu], mu) ** 2),
    "a long odd cycle": lambda: nonnegative(
        rk.Sum(m[mu] * m[mu + 1] + 0.9 * m[mu] ** 2, mu), where=sp.Eq(sp.Mod(p, 2), 1)
    ),
    "the sign of any function": lambda: nonnegative(F(0)),
    "the size of a positive function": lambda: nonnegative(sp.Function("G", positive=True)(x) - 1),
    "on a surface": lambda: identity(x * y * z, 0, where=sp.Eq(x + y * z, 7)),
    "numbers": lambda: identity(sp.pi, 3.14159),
}


@pytest.mark.parametrize("name", first_quick(PROVED, 4))
def test_a_claim_is_proved(name):
    report = PROVED[name]()
    assert (report.proved, report.status) == (True, "proved")
    assert report.examples > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", TESTED)
def test_a_true_claim_stands(name):
    report = TESTED[name]()
    assert report.examples >= 8
    assert report.rounding < 1e-8


@pytest.mark.parametrize("name", first_quick(FALSE, 7))
def test_a_false_claim_is_refuted_and_replayed(name):
    with pytest.raises(Counterexample) as caught:
        FALSE[name]()
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, AssertionError) and isinstance(error, rk.ReplicatkError)
    with pytest.raises(Counterexample) as again:
        error.replay()
    assert str(again.value) == str(error) == str(caught.value)


def refutation(check, *sides, **options):
    with pytest.raises(Counterexample) as caught:
        check(*sides, **options)
    return caught.value


def test_a_counterexample_is_small_and_holds_in_numpy():
    error = refutation(identity, v @ A @ sigma, sigma @ A @ v)
    arrays = error.example.floats()
    assert error.example[N] == 2
    assert set(np.concatenate([arrays[name].ravel() for name in ("v", "A", "sigma")])) <= {-1, 0, 1}
    assert arrays["v"] @ arrays["A"] @ arrays["sigma"] == float(error.left) == -float(error.right)
    assert error.example.value(v @ A @ sigma) == error.left


def test_a_printed_example_tests_the_mended_claim():
    example = eval(repr(refutation(identity, m[mu + 1], m[mu - 1]).example))
    assert example["p"] == 3
    refutation(identity, m[mu + 1], m[mu - 1], example=example)
    assert identity(m[mu + 1], xi[mu + 1] @ sigma / N, example=example).examples == 1


def test_what_is_only_tested_says_so():
    report = nonpositive(sp.sin(x) - 1 - x**2 / 9, examples=20)
    assert not report.proved
    assert "proved" not in str(report).lower()
    assert r"\sin" in report._repr_markdown_()


def test_a_sum_of_roots_is_not_taken_to_be_real():
    assert not nonnegative(sigma.map(lambda u: sp.sqrt(u + sp.exp(99))).sum() ** 2, examples=8, N=2).proved
    assert nonnegative(sigma.map(lambda u: sp.sqrt(u**2 + 1)).sum() ** 2, examples=8, N=2).proved


def test_parameters_keep_their_assumptions():
    odd, negative = sp.Symbol("odd", odd=True), sp.Symbol("negative", negative=True)
    assert nonpositive(sp.cos(sp.pi * odd / 2) ** 2 + sp.erf(negative * a) + sp.sin(x) ** 2 - 1, examples=40).examples
    assert refutation(nonnegative, odd - negative).example[odd] % 2 == 1


@pytest.mark.parametrize(
    "claim",
    [
        lambda: identity(1 / (sigma @ A @ sigma), 1 / (sigma @ A @ sigma), examples=8),
        pytest.param(lambda: identity(1 / (s @ s - N), 1 / (s @ s - N), examples=8), marks=pytest.mark.slow),
        lambda: nonnegative(sp.sqrt(-a), examples=8),
        lambda: identity(sp.Integral(sp.sin(z), (z, 0, sp.oo)), 0, examples=8),
        lambda: identity(x, 0, where=x**2 + sp.cos(x) < 0, examples=8),
    ],
)
def test_nothing_passes_for_want_of_an_example(claim):
    with pytest.raises(Inconclusive):
        claim()


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        (lambda: identity(sigma, 1), "is a vector"),
        (lambda: identity(sigma @ v == v @ sigma), "both sides"),
        (lambda: identity(xi, 0), "family"),
        (lambda: identity("x", x), "str"),
        (lambda: identity(RS, rk.ParisiMatrix(1, q, n=3)), "same `n=`"),
        (lambda: identity(sp.eye(2), sp.eye(3)), "3 × 3"),
        (lambda: identity(sp.Symbol("N"), s @ s), "rk.N"),
        (lambda: identity(x, x, b=1), "neither an option"),
        (lambda: identity(a, a, a=-1), "assumptions"),
        (lambda: identity(x, y, example={"x": 1}), "no value for y"),
        (lambda: identity(s @ s, N, example={"N": 1, "s": [2]}), "breaks"),
        (lambda: positive_semidefinite(sp.I * A), "Hermitian"),
        (lambda: positive_semidefinite(sp.Matrix([[1, 2 * sp.I], [-2 * sp.I, 1]])), "Hermitian"),
        (lambda: nonnegative(sp.Symbol("c", complex=True) ** 2), "declared complex"),
        (lambda: identity(x * y, 0, where=sp.Eq(x**2 + y**2, 1)), "substitute"),
        (lambda: nonnegative(x, where=sp.Contains(x, sp.S.Integers)), "assumptions"),
        (lambda: nonnegative(x >= 0), "condition"),
        (lambda: nonnegative(A), "semidefinite"),
        (lambda: negative_semidefinite(sigma), "square matrix"),
    ],
)
def test_bad_input(claim, reason):
    with pytest.raises(rk.ReplicatkError, match=reason) as caught:
        claim()
    assert not isinstance(caught.value, Counterexample)


@settings(max_examples=2, suppress_health_check=[])
@given(st.integers(1, 3))
def test_a_claim_inside_the_users_own_property_test(power):
    assert identity(sigma @ A ** (2 * power - 1) @ sigma, 0).proved
    refutation(identity, sigma @ A ** (2 * power) @ sigma, 0)


def test_the_users_profile_changes_nothing(tmp_path):
    before = refutation(identity, m[mu + 1], m[mu - 1]).example
    settings.register_profile("idle", max_examples=1, phases=[hypothesis.Phase.explicit])
    settings.load_profile("idle")
    try:
        with contextlib.chdir(tmp_path):
            assert refutation(identity, m[mu + 1], m[mu - 1]).example == before
    finally:
        settings.load_profile("seeded")


@pytest.mark.slow
def test_another_process_finds_the_same_example_and_leaves_no_files(tmp_path):
    script = (
        "import replicatk as rk, sympy as sp\nv, J = rk.Vector('v'), rk.RandomMatrix('J', 'symmetric')\n"
        "try: rk.verify.nonpositive(sp.sin(v @ J @ v) - 0.99)\nexcept AssertionError as error: print(error)"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path, check=True)
    assert output.stdout.strip() == str(refutation(nonpositive, sp.sin(v @ J @ v) - 0.99))
    assert not list(tmp_path.iterdir())


@settings(max_examples=15)
@given(rk.verify.strategies.examples(A @ sphere, binary[0] @ three, many[0], m[mu], sizes=(1, 2, 6)))
def test_examples_are_what_was_declared(example):
    assert example.value(sphere @ sphere) == example[N]
    assert (example[A] == -example[A].T).all()
    assert set(example[binary].flat) <= {-1, 1} and set(example[three]) <= {-1, 0, 1}
    assert len(example[many]) == round(example[alpha] * example[N])
    assert 0 <= example[mu] < example[p] == len(example[xi])
