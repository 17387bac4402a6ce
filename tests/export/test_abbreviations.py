"""What is printed is short, and has the value of the expression that the theory derived."""

import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import replicatk as rk
from replicatk import N, T, n
from replicatk.codegen.statics.functions import RowFunction
from replicatk.language.formulas.sheet import Sheet
from tests import learning_models as learning
from tests.export.theories import THEORIES, ansatz_of, values_of

# No saddle point, so that nothing cancels. The order parameters that are not listed are 0.3.
ANYWHERE = {"T": 0.9, "n": -0.4, "q": 0.55, "q[1]": 0.6, "q_diag": 0.8, "lambda": 2.5, "x[0]": 0.45, "chi": 0.7}
PLAIN = [name for name, theory in THEORIES.items() if theory.hamiltonian().is_plain]


def integrated(expr, values):
    """Plain SymPy by the trapezoidal rule. Each variable of integration gets an axis of its own."""
    if isinstance(expr, sp.Integral):
        (x, _, _), *outer = expr.limits[::-1]
        axis = -1 - max(map(np.ndim, values.values()), default=0)
        # A jump needs a fine grid, which a single integral can afford.
        count = 1101 if axis < -1 or outer or expr.function.has(sp.Integral) else 200_001
        grid = np.linspace(-11, 11, count).reshape(-1, *[1] * (-1 - axis))
        inside = sp.Integral(expr.function, *outer[::-1]) if outer else expr.function
        return np.trapezoid(integrated(inside, values | {x: grid}), dx=22 / (count - 1), axis=axis)
    holes = {node: sp.Dummy() for node in outermost_integrals(expr)}
    known = values | {hole: integrated(node, values) for node, hole in holes.items()}
    return sp.lambdify(list(known), expr.xreplace(holes), ["scipy", "numpy"], dummify=True)(*known.values())


def outermost_integrals(expr):
    return {expr} if isinstance(expr, sp.Integral) else set().union(*map(outermost_integrals, expr.args))


def is_plain_sympy(expr):
    classes = (type(x).__mro__[isinstance(x, sp.core.function.AppliedUndef)] for x in sp.preorder_traversal(expr))
    return all(kind.__module__.startswith("sympy") for kind in classes)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PLAIN if name != "squared hinge at T = 0"])
def test_with_its_definitions_put_back_a_printed_expression_has_the_value_of_the_derived_one(name):
    ansatz = ansatz_of(name)
    for derived in [ansatz.free_energy, *ansatz.equations.values(), *(value for _, value in ansatz.stability)]:
        symbols, printed = list(derived.free_symbols), rk.to_sympy(derived)
        assert is_plain_sympy(printed)
        right = RowFunction.of(symbols, [derived])([[ANYWHERE.get(x.name, 0.3) for x in symbols]])[0, 0]
        found = integrated(printed, {x: ANYWHERE.get(x.name, 0.3) for x in printed.free_symbols})
        # A corner costs the trapezoidal rule its accuracy.
        has_corner = printed.has(sp.Abs, sp.sign, sp.Max)
        assert found == pytest.approx(right, abs=1e-4 if has_corner else 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sk with one step", "spherical p-spin"])
def test_the_printed_replicon_of_the_innermost_level_is_that_of_the_solution(name):
    ansatz, point = ansatz_of(name), THEORIES[name].point
    solution = rk.solve(ansatz, **point)
    known = {"n": 0, **point, **values_of(solution), "lambda": 1 / solution.chi}
    printed = rk.to_sympy(ansatz.subs(n, 0).stability[0][1])
    assert integrated(printed, {x: known[x.name] for x in printed.free_symbols}) == pytest.approx(
        solution.replicon, abs=1e-7
    )


def test_the_printed_replicon_of_ridge_regression_is_that_of_the_solution():
    point = THEORIES["ridge"].point
    solution = rk.solve(ansatz_of("ridge", is_limit=False), **point)
    ((_, replicon),) = ansatz_of("ridge").stability
    known = {**point, "chi": solution.chi, "chi_hat": 1 / solution.chi}
    assert float(replicon.subs({x: known[x.name] for x in replicon.free_symbols})) == pytest.approx(solution.replicon)


a, b = sp.symbols("a b", real=True)
leaves = st.sampled_from([a, b, n, T, 1 / T, sp.S.One, sp.Rational(-3, 2), sp.S(2), sp.Float(0.25)])


def combined(parts):
    pairs = st.tuples(parts, parts)
    return st.one_of(
        pairs.map(lambda x: x[0] + x[1]),
        pairs.map(lambda x: x[0] - x[1]),
        pairs.map(lambda x: x[0] * x[1]),
        pairs.map(lambda x: x[0] / (1 + x[1] ** 2)),
        parts.map(lambda x: sp.factor(-(x**3))),
        parts.map(lambda x: sp.sqrt(2 + x**2)),
        parts.map(lambda x: sp.log(2 + x**2)),
        parts.map(sp.tanh),
    )


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.recursive(leaves, combined, max_leaves=8))
def test_printed_algebra_reads_back_with_the_same_value(expr):
    sheet, values = Sheet([(sp.S.Zero, expr)]), {"a": 0.7, "b": -1.3, "n": 0.6, "T": 0.8}
    names = {**values, "sqrt": np.sqrt, "log": np.log, "tanh": np.tanh}
    for left, rest in [*sorted(sheet.legend(sp.StrPrinter()), key=lambda line: line.left != "beta")]:
        names[left] = eval(rest.removeprefix("= "), names)
    right = float(expr.subs({x: values[x.name] for x in expr.free_symbols}))
    assert eval(sheet.lines(sp.StrPrinter())[0].rest.removeprefix("= "), names) == pytest.approx(right, abs=1e-10)


@pytest.mark.parametrize(
    "part", [lambda x: x, lambda x: x.free_energy, lambda x: x.equations, lambda x: x.subs(n, 0).free_energy]
)
def test_the_local_field_appears_once_and_a_tail_has_a_name(part):
    hopfield, perceptron = part(ansatz_of("hopfield")), part(ansatz_of("perceptron"))
    assert str(hopfield).count("sqrt(") == sp.latex(hopfield).count(r"\sqrt") == 1
    assert str(hopfield).count("/T") == sp.latex(hopfield).count("T") == 1
    assert str(perceptron).count("kappa") == 1
    assert "H(y)" in str(perceptron)
    assert "Piecewise" not in str(perceptron)
    assert "cases" not in sp.latex(perceptron) + perceptron._repr_latex_()


@pytest.mark.parametrize("names", [("beta", "H", "h"), ("β", "y", "G"), (r"\beta", "v", "z"), ("h", "h_eff", "h_loc")])
def test_no_abbreviation_takes_the_name_of_a_users_symbol(names):
    gain, margin, field = symbols = [sp.Symbol(name, positive=True) for name in names]
    s, J, mu = rk.Spins("s"), learning.J, learning.mu
    wall = sp.Piecewise((0, learning.xi[mu] @ s / sp.sqrt(N) >= margin), (sp.oo, True))
    ansatz = rk.replicate(rk.Hamiltonian(rk.Sum(wall, mu) - gain * (s @ J @ s) - field * s.sum())).ansatz()
    legend = sp.latex(ansatz).partition("where")[2]
    defined = [line.partition("&")[0].strip().removesuffix("(x)") for line in legend.split(r"\\")]
    assert len(defined) > 5
    assert not {name for left in defined for name in left.split(", ")} & {
        sp.latex(rk.Hamiltonian(x * s.sum())).split()[0] for x in symbols
    }


def test_the_equations_of_a_learning_model_name_the_proximal_map():
    equations = ansatz_of("logistic").equations.subs(learning.lam, 2)
    assert "u_star = prox(omega) = argmin" in str(equations)
    assert "lam" not in str(equations)
    assert [x.lhs.name for x in rk.to_sympy(equations)] == [x.name for x in equations]


def test_a_free_energy_is_its_plain_self_in_sympy():
    ansatz = rk.replicate(rk.models.p_spin(2, spherical=True)).ansatz().subs(n, 0)
    f, (q, multiplier), h = ansatz.free_energy, ansatz.unknowns, ansatz.parameters[-1]
    plain = f.doit()
    assert plain.is_Add
    assert f.free_symbols == {q, multiplier, h, T}
    assert pickle.loads(pickle.dumps(f)) == f == plain
    assert f - plain == 0
    assert sp.Add(f, 1) == plain + 1
    for operation in (
        sp.expand,
        sp.simplify,
        sp.factor,
        sp.together,
        lambda x: sp.diff(x, q, 2),
        lambda x: sp.series(x, q, 0, 2),
        lambda x: sp.limit(x, h, 0),
        lambda x: sp.integrate(x, h),
        lambda x: sp.Poly(x, q).coeffs()[0],
        lambda x: sp.solve(x, h)[0],
        lambda x: x.subs({T: 2, h: 1}),
    ):
        assert sp.expand(operation(f)) == sp.expand(operation(plain))
    point = {q: 0.5, multiplier: 2, h: 0.3, T: 0.7}
    assert sp.lambdify(list(point), f)(*point.values()) == pytest.approx(float(plain.subs(point)))
    assert f.evalf(subs=point) == pytest.approx(float(plain.subs(point)))


@pytest.mark.parametrize("name", ["perceptron", "logistic", "potts", "bipartite with one step"])
def test_an_ansatz_comes_out_as_plain_sympy(name):
    equations = rk.to_sympy(ansatz_of(name))
    assert len(equations) == 1 + len(ansatz_of(name).equations)
    assert all(map(is_plain_sympy, equations))


def test_the_overlap_equations_of_a_motion_come_out_as_plain_sympy():
    x, xi = rk.Vector("x"), rk.Patterns("xi", 3)
    m, mu = rk.overlap("m", xi, x), xi.index("mu")
    model = rk.Dynamics({x: rk.Sum(xi[mu + 1] * m[mu] ** 3, mu) - x})
    of_overlap, of_norm = rk.to_sympy(rk.hierarchy(model).thermodynamic_limit())
    overlap, index = sp.Function("m", real=True), sp.Symbol("mu", integer=True)
    assert of_overlap.lhs == overlap(index, rk.t).diff(rk.t)
    assert of_overlap.rhs.subs(index, 0) == overlap(2, rk.t) ** 3 - overlap(0, rk.t)
    work = sum(overlap((k + 1) % 3, rk.t) * overlap(k, rk.t) ** 3 for k in range(3))
    assert sp.expand(of_norm.rhs.doit()) == sp.expand(2 * N * work - 2 * of_norm.lhs.expr)

    quench, chase = rk.models.spherical_quench().model, rk.models.nonreciprocal_hopfield().model
    for derived in (
        rk.mean_field(quench),
        rk.hierarchy(quench).truncate(2),
        rk.hierarchy(quench).lanczos(3),
        rk.hierarchy(chase),
    ):
        assert all(map(is_plain_sympy, rk.to_sympy(derived)))
    with pytest.raises(rk.UnsupportedModel, match="truncate"):
        rk.to_sympy(rk.hierarchy(quench))


@pytest.mark.parametrize("name", ["ridge", "bipartite", "soft_spins"])
def test_a_hamiltonian_prints_in_the_language_that_it_was_written_in(name):
    model = {
        "ridge": learning.ridge,
        "bipartite": learning.bipartite,
        "soft_spins": -learning.w @ learning.J @ learning.w,
    }[name]
    overlaps = {"u": rk.overlap("u", learning.xi, learning.w), "y": rk.overlap("y", learning.xi, learning.t)}
    names = {**vars(learning), **overlaps, "Sum": rk.Sum, "sqrt": sp.sqrt}
    assert sp.expand(eval(str(rk.Hamiltonian(model)), names) - model) == 0
    assert "ones" not in str(rk.Hamiltonian(model))
