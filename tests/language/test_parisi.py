"""Parisi matrices against explicit ones, against many steps, and against Dotsenko, Franz and Mézard."""

import collections
import dataclasses
import itertools
import pickle

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import assume, example, given, settings

import replicatk as rk
from replicatk import ParisiMatrix, T, n
from replicatk.verify.strategies import explicit_parisi_matrices, invariants, parisi_matrices

x = sp.Symbol("x", real=True)

q, q0, q1, x0, x1, m, y = sp.symbols("q q0 q1 x0 x1 m y", real=True)
f, g = sp.symbols("f g", cls=sp.Function)
half = sp.S.Half
TETRAHEDRON = "ab,ac,ad,bc,bd,cd"


def staircase(matrix, steps):
    """Each piece cut into steps, with the value at their middles."""
    ends, values, breaks = [matrix.n, *matrix.breaks, 1], [], []
    for value, start, end in zip(matrix.values, ends, ends[1:], strict=False):
        cuts = [start + (end - start) * sp.Rational(k, steps) for k in range(steps + 1)]
        values += [float(value.subs(matrix.x, (a + b) / 2)) for a, b in itertools.pairwise(cuts)]
        breaks += cuts[1:]
    return ParisiMatrix(matrix.diagonal, values, breaks[:-1], n=matrix.n)


def same(matrix, array):
    return matrix.as_explicit() == sp.Matrix(array)


@settings(max_examples=40)
@given(explicit_parisi_matrices(count=2))
def test_the_algebra_is_that_of_explicit_matrices(pairs):
    (A, a), (B, b) = pairs
    assert same(A, a)
    assert same(A - 3 * B / 2, a - 3 * b / 2)
    assert same(A @ B, a @ b)
    assert same(A**3, a @ a @ a)
    assert same(A.hadamard(B), a * b)
    assert same(A.applyfunc(lambda v: abs(v) + v**3), abs(a) + a**3)
    assert (A.trace(), A.sum(), A.loop(2)) == (a.trace(), a.sum(), (a @ a).trace() / T**2)
    assert (A == B) == (a == b).all()


@settings(max_examples=40)
@given(explicit_parisi_matrices())
def test_the_spectrum_is_that_of_the_explicit_matrix(pairs):
    ((A, a),) = pairs
    listed = sorted(float(value) for value, count in A.eigenvalues() for _ in range(count))
    assert listed == pytest.approx(np.linalg.eigvalsh(a.astype(float)), abs=1e-11)
    if 0 in listed:
        with pytest.raises(rk.InvalidInput, match="eigenvalue 0"):
            A.inverse()
        return
    assert (np.array(A.inverse().as_explicit()) @ a == np.eye(len(a), dtype=int)).all()
    assert complex(sp.exp(A.log_det().evalf(30))) == pytest.approx(np.linalg.det(a.astype(float)), rel=1e-9)
    root = np.asarray((A @ A) ** half)
    assert root @ root == pytest.approx((a @ a).astype(float), abs=1e-10)


@settings(max_examples=60)
@given(explicit_parisi_matrices(largest=12), invariants())
def test_any_invariant_is_the_explicit_sum(pairs, indices):
    ((A, a),) = pairs
    whole = (4 * a).astype(np.int64)
    count = indices.count(",") + 1
    assert A.invariant(indices) * 4**count == np.einsum(indices + "->", *[whole] * count)


@settings(max_examples=20)
@given(explicit_parisi_matrices())
def test_the_peaks_count_the_entries(pairs):
    ((A, a),) = pairs
    assume(len(a) > 1)
    counts = collections.Counter(a[~np.eye(len(a), dtype=bool)])
    assert A.peaks() == {value: sp.Rational(count, len(a) * (len(a) - 1)) for value, count in counts.items()}


@settings(max_examples=30)
@given(parisi_matrices(count=3))
@example(
    [ParisiMatrix(3, [half, 1, 0], [0, half], n=-1), ParisiMatrix(2, half, n=-1), ParisiMatrix(2, [0, 1], [0], n=-1)]
)
def test_identities_hold_at_any_real_n(matrices):
    A, B, C = matrices
    assert (A @ B) @ C == A @ (B @ C)
    assert A @ A.inverse() == ParisiMatrix.identity(A.n)
    assert A**17 == A**16 @ A
    assert A.invariant("ab,bc,cd,da", per_replica=True) == (A**4).trace(per_replica=True)
    assert A.invariant("ab,ab,bc,ca,ad", True) == (A.hadamard(A) @ A @ A).trace(True) * A.sum(True)
    product, *factors = (float(M.log_det(per_replica=True)) for M in (A @ B, A, B))
    assert product == pytest.approx(sum(factors), abs=1e-13)
    # d ln det(A + yB)/dy = Tr A⁻¹B
    slope = (A + y * B).log_det(per_replica=True).diff(y).subs(y, 0)
    assert float(slope) == pytest.approx(float((A.inverse() @ B).trace(per_replica=True)), abs=1e-13)


def scalars(A, B):
    quantities = [(A @ B).sum(True), (A @ B @ B).trace(True), A.log_det(True), A.inverse().diagonal]
    return np.array([float(value) for value in (*quantities, A.invariant("ab,ac,ad,bc,bd,cd", True))])


def check_against_many_steps(matrices):
    """The error of the steps falls as 1/steps², and extrapolation removes it if both matrices have the same steps."""
    A, B = matrices
    coarse, fine = (scalars(*(staircase(M, steps) for M in (A + 0 * B, B + 0 * A))) for steps in (8, 16))
    exact = scalars(*matrices)
    assert abs((4 * fine - coarse) / 3 - exact).max() <= 0.05 * abs(fine - coarse).max() + 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("size", [-1, 0, half, 3])
def test_a_continuous_matrix_is_the_limit_of_steps(size):
    middle = (1 + size) * half
    A = ParisiMatrix(3, [x / 4 + half, x**2 / 9], [middle], n=size)
    check_against_many_steps([A, ParisiMatrix(1, x / 3, n=size)])


@pytest.mark.slow
@settings(max_examples=25)
@given(parisi_matrices(count=2, continuous=True))
def test_any_continuous_matrix_is_the_limit_of_steps(matrices):
    check_against_many_steps(matrices)


@pytest.mark.parametrize("function", [sp.tanh, sp.atan])
def test_a_function_that_is_no_polynomial(function):
    A = ParisiMatrix(2, function(x) / 2, n=-half)
    steps = staircase(A, 100)
    assert float((A @ A)(0.3025)) == pytest.approx((steps @ steps)(0.3025), abs=2e-5)
    assert float((A @ A).diagonal) == pytest.approx(float((steps @ steps).diagonal), abs=2e-5)


def test_the_inverse_of_a_continuous_matrix():
    A = ParisiMatrix(1, sp.Piecewise((0.1, x < 0), (0.2 + x / 2, x < 0.4), (0.4, True)), n=-0.5)
    points = [-0.25, 0.202, 0.7]
    assert A.inverse()(points) == pytest.approx(staircase(A, 100).inverse()(points), abs=1e-5)


def test_the_rules_of_the_paper_for_undefined_functions():
    A, B = ParisiMatrix(q0, f(x)), ParisiMatrix(q1, g)
    a, b = x**2 + 1, 3 * x - x**3

    def done(expr):
        return sp.expand(expr.replace(f, sp.Lambda(x, a)).replace(g, sp.Lambda(x, b)).doit())

    mean_a, mean_b, mean_ab = (sp.integrate(v, (x, n, 1)) for v in (a, b, a * b))
    inner = sp.integrate((a - a.subs(x, y)) * (b - b.subs(x, y)), (y, n, x))
    product = ParisiMatrix(q0 * q1 - mean_ab, -n * a * b + (q0 - mean_a) * b + (q1 - mean_b) * a - inner)  # 20
    assert (A @ B).subs({f(x): a, g: b}) == product
    assert A.hadamard(B) == ParisiMatrix(q0 * q1, f(x) * g(x))  # 19
    (top, one), (level, density) = A.eigenvalues()
    assert (done(top), one) == (sp.expand(q0 - mean_a), 1)  # 22
    assert (done(level), density) == (sp.expand(q0 - x * a - sp.integrate(a, (x, x, 1))), -n / x**2)  # 23
    loops = done(top) ** 3 + sp.integrate(sp.expand(density * done(level) ** 3), (x, n, 1), conds="none")
    assert done(A.loop(3) * T**3).subs(n, half) == sp.expand(loops.subs(n, half))  # 24
    point = {q0: 9, n: -half}
    log_det = A.log_det().replace(f, sp.Lambda(x, a)).subs(point).replace(sp.Derivative, sp.diff)
    log_det = log_det.replace(lambda i: isinstance(i, sp.Integral) and i.function.is_polynomial(), sp.Integral.doit)
    assert float(log_det) == pytest.approx(float(A.subs(f, a).subs(point).log_det()), rel=1e-12)


def test_loops_under_replica_symmetry():
    k = sp.Symbol("k", positive=True)
    paper = ((1 + (n - 1) * q) ** k + (n - 1) * (1 - q) ** k) / T**k  # 35, corrected
    assert (ParisiMatrix(1, q).loop(k) - paper).subs({n: -0.7, q: 0.3, k: 4.5, T: 2}) == pytest.approx(0, abs=1e-15)


def test_a_plateau_at_zero_changes_nothing_but_the_distribution():
    """Eqs. 36 and 38. The paper proves the first for the two products only."""
    values, breaks = [x / 2, q1], [2 * q1]
    quenched, tilted = ParisiMatrix(1, values, breaks, n=0), ParisiMatrix(1, [0, *values], [0, *breaks])
    assert sp.expand(tilted.invariant(TETRAHEDRON, True) - quenched.invariant(TETRAHEDRON, True)) == 0
    numbers = {q1: sp.Rational(1, 5), n: -2}
    assert float(tilted.subs(numbers).log_det(True)) == pytest.approx(float(quenched.subs(numbers).log_det(True)))
    assert sp.expand((1 - n) * tilted.distribution(q) - quenched.distribution(q) + n * sp.DiracDelta(q)).cancel() == 0


@pytest.mark.parametrize(
    "matrix",
    [ParisiMatrix(1, [0, x**2, half], [0, half], n=-1), ParisiMatrix(1, 1 - x / 4, n=3), ParisiMatrix(1, 1 / x, n=2)],
)
def test_the_distribution_has_the_moments_of_the_entries(matrix):
    for power in (0, 1, 2):
        entries = matrix.applyfunc(lambda v, power=power: v**power)
        mean = (entries.sum(True) - entries.diagonal) / (matrix.n - 1)
        P = matrix.distribution(q)
        peaks = sum(P.coeff(peak) * sp.solve(peak.args[0], q)[0] ** power for peak in P.atoms(sp.DiracDelta))
        density = sp.lambdify(q, q**power * P.replace(sp.DiracDelta, lambda _: 0), "mpmath")
        assert float(peaks + mpmath.quad(density, [-1, 0, 0.25, 0.5, 0.75, 1, 2])) == pytest.approx(float(mean))


def test_the_density_counts_every_crossing():
    # (x − 1/4)² takes the values below 1/16 twice on [0, 1], and those up to 9/16 once.
    A = ParisiMatrix(1, [0, (x - half / 2) ** 2], [0], n=-1)
    assert A.density([-0.1, 0.01, 0.25, 0.6]) == pytest.approx([0, 5, 0.5, 0])
    assert ParisiMatrix(1, sp.sin(x) / x, n=0)([0, 1]) == pytest.approx([1, np.sin(1)])


@pytest.mark.parametrize("tiny", [1e-9, 1e-17, 1e-200])
def test_zero_is_an_ordinary_point(tiny):
    symbolic = ParisiMatrix(1, [q0, q1], [m]).log_det(per_replica=True)
    limit = sp.log(1 - q1) + q1 / (1 - q1)
    assert sp.simplify(symbolic.subs({n: 0, m: 0}) - limit) == 0
    near = ParisiMatrix(1, [0.1, 0.4], [tiny], n=-tiny).log_det(per_replica=True)
    assert float(near) == pytest.approx(float(limit.subs(q1, 0.4)), abs=2 * tiny + 1e-15)


def test_different_breaks_need_a_known_order():
    A, B = ParisiMatrix(1, [q0, q1], [x0]), ParisiMatrix(1, [0, q], [x1])
    with pytest.raises(rk.InvalidInput, match="which of the breaks `x0` and `x1`"):
        A @ B
    assert ParisiMatrix(0, [1, 2, 3], [x0, x1]) + B == ParisiMatrix(1, [1, 2, 3 + q], [x0, x1])
    step = sp.Symbol("step", positive=True)
    assert (A.subs(n, -1) + B.subs({n: -1, x1: x0 + step})).breaks == (x0, x0 + step)
    assert (A.subs(n, 5) + B.subs({n: 5, x1: x0 + step})).breaks == (x0 + step, x0)


@pytest.mark.parametrize(
    "written",
    [
        sp.Piecewise((0, x < 0), (x / 2, x <= half), (half / 2, True)),
        sp.Piecewise((half / 2, x > half), (x / 2, x > 0), (0, True)),
        sp.Piecewise((x / 2, (x > 0) & (2 * x < 1)), (0, x <= 0), (half / 2, x < 7)),
        sp.Min(sp.Max(x / 2, 0), half / 2),
        (x + abs(x)) / 4 - sp.Heaviside(x - half) * (x / 2 - half / 2),
        sp.Piecewise((0, x < 0), (x / 2, x**2 < half / 2), (half / 2, True)),
        lambda v: sp.Min(sp.Max(v / 2, 0), half / 2),
    ],
)
def test_corners_become_breaks(written):
    assert ParisiMatrix(1, written, n=-1) == ParisiMatrix(1, [0, x / 2, half / 2], [0, half], n=-1)
    assert ParisiMatrix(1, written, n=half / 2) == ParisiMatrix(1, [x / 2, half / 2], [half], n=half / 2)
    assert ParisiMatrix(1, written, n=3) == ParisiMatrix(1, half / 2, n=3)


def test_cases_above_one_run_downwards():
    written = sp.Piecewise((q1, x < 2), (q0, True))
    assert ParisiMatrix(1, written, n=4) == ParisiMatrix(1, written).subs(n, 4) == ParisiMatrix(1, [q0, q1], [2], n=4)
    assert ParisiMatrix(1, [1, 2], [2], n=4)([4, 2.5, 2, 1]).tolist() == [1, 1, 2, 2]
    with pytest.raises(rk.InvalidInput, match="built for n < 1"):
        ParisiMatrix(1, sp.Piecewise((q0, x < m), (q1, True))).subs({n: 4, m: 2})


def test_a_break_may_be_called_x():
    steps, line = ParisiMatrix(1, [q0, q1], [x]), ParisiMatrix(0, x)
    assert (steps @ steps @ line).subs(x, m) == steps.subs(x, m) @ steps.subs(x, m) @ line
    assert (x * line).subs(x, 3) == 3 * line
    assert (ParisiMatrix(1, m * x).subs(m, x) - x * line).values == (0,)


def test_a_function_with_corners_can_be_substituted():
    A = ParisiMatrix(1, f(x), n=-1)
    assert ParisiMatrix(1, f).subs(f, sp.Symbol("x") / 2) == ParisiMatrix(1, x / 2)
    assert A.hadamard(A).subs(f(x), sp.Max(x, 0)) == ParisiMatrix(1, [0, x**2], [0], n=-1)


def test_arrays_and_floats_give_the_same_matrix():
    exact = ParisiMatrix(1, [half / 2, half], [2], n=4)
    for values in (np.array([0.25, 0.5], dtype=np.float32), (0.25, 0.5), sp.Matrix([0.25, 0.5]), iter([0.25, 0.5])):
        A = ParisiMatrix(np.float64(1), values, np.array([2]), n=np.int64(4))
        assert exact == A
        assert hash(exact) == hash(A)
        assert np.array_equal(np.float64(2) * A, 2 * np.asarray(exact))
    assert sum([exact, exact]) + 2 * rk.Identity == ParisiMatrix(4, [half, 1], 2, n=4.0)


def test_the_identity_may_stand_on_either_side():
    A = ParisiMatrix(1, [sp.Rational(1, 2), sp.Rational(1, 3)], 2, n=4)
    assert np.array_equal(rk.Identity - A, np.eye(4) - np.asarray(A))
    assert 2 * rk.Identity + A == A + 2 * rk.Identity
    assert (2 * rk.Identity) @ A == 2 * A
    with pytest.raises(rk.ShapeError, match="a Parisi matrix and a matrix"):
        rk.RandomMatrix("J", "symmetric") - A


def test_it_prints_pickles_and_cannot_be_changed():
    for A in (ParisiMatrix(1, [q0, x / 2, q1], [x0, x1]), ParisiMatrix(0, y**2, n=-1, x=y), ParisiMatrix(q0, f(x))):
        assert eval(repr(A)) == pickle.loads(pickle.dumps(A)) == A
        assert all(sp.latex(value) in A._repr_latex_() for value in A.values)
        with pytest.raises(dataclasses.FrozenInstanceError):
            A.diagonal = 0


A = ParisiMatrix(1, [q0, q1], [m])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ParisiMatrix([q0, q1], [m]), "diagonal, which comes first"),
        (lambda: ParisiMatrix(1, [q0, q1], [n, m, 1]), "3 breaks need 4 values"),
        (lambda: ParisiMatrix(1, np.eye(2)), "flat list"),
        (lambda: ParisiMatrix(1, "x/2"), "flat list"),
        (lambda: ParisiMatrix(1, [0, np.nan], [0.5]), "finite"),
        (lambda: ParisiMatrix(1, [0, 1, 2], [0.7, 0.3], n=0), "in order"),
        (lambda: ParisiMatrix(1, [0, 1, 2], [2, 6], n=12), "downwards for n > 1"),
        (lambda: ParisiMatrix(1, lambda v: v if v < 0.5 else 0.5), "Piecewise"),
        (lambda: ParisiMatrix(1, sp.Piecewise((x, x < half)), n=0), "from x = 1/2 to 1"),
        (lambda: ParisiMatrix(1, sp.floor(3 * x), n=0), "jumps"),
        (lambda: ParisiMatrix(1, sp.Symbol("n")), "rk.n"),
        (lambda: A * A, "hadamard"),
        (lambda: 1 - A, "identity"),
        (lambda: sp.tanh(A), "applyfunc"),
        (lambda: A + ParisiMatrix(1, 0, n=2), "same `n=`"),
        (lambda: A.subs({n: 6, m: 4}).as_explicit(), "divide"),
        (lambda: ParisiMatrix(1, 0, n=10**6).as_explicit(), "at most"),
        (lambda: A(0.3), "numbers for m, n, q0, q1"),
        (lambda: ParisiMatrix(1, x, n=0)(-0.1), "outside"),
        (lambda: ParisiMatrix(1, x).subs(x, 0.3), r"A\(0.3\)"),
        (lambda: ParisiMatrix(1, 1).log_det(), "eigenvalue 0"),
        (lambda: ParisiMatrix(1, 3 * x / 2, n=0).inverse(), "eigenvalue 0"),
        (lambda: ParisiMatrix(1, f(x)).inverse().subs(f, sp.Heaviside), "smooth"),
        (lambda: A.invariant("abc"), "two letters"),
        (lambda: A.distribution(q0), "does not contain"),
        (lambda: ParisiMatrix(1, q0, n=1).peaks(), "one replica"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(rk.ReplicatkError, match=message):
        call()


def test_what_follows_from_a_symbolic_corner_carries_its_condition():
    A = ParisiMatrix(1, sp.Min(x / 2, q1), n=0)
    for value in (sp.Rational(1, 5), sp.Rational(7, 10), -half):
        built = ParisiMatrix(1, sp.Min(x / 2, value), n=0)
        assert A.sum(per_replica=True).subs(q1, value) == built.sum(per_replica=True)
        assert A.invariant("ab,bc,ca", True).subs(q1, value) == built.invariant("ab,bc,ca", True)
        for scalar in (lambda M: (M @ M).trace(True), lambda M: (2 * M).eigenvalues()[0].value):
            assert (
                scalar(A).subs(q1, value) is sp.nan
                if abs(value) >= half
                else scalar(A).subs(q1, value) == scalar(built)
            )
    assert A.sum(per_replica=True).subs(q1, 0.7) == pytest.approx(0.75)
    assert A.subs(q1, half / 2).conditions is sp.true
