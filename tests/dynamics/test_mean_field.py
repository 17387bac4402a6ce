"""The printed theory. Its expressions are given numbers, and must then hold."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import simpson
from scipy.interpolate import CubicSpline

import replicatk as rk
from replicatk.dynamics.mean_field.notation import BETWEEN, EARLIER, At, Past, ProcessAverage, Rate
from replicatk.dynamics.mean_field.scaling import leading_order
from tests.two_time_models import (
    K3,
    K4,
    J,
    alpha,
    both,
    mixed,
    mu,
    network,
    s,
    spherical,
    spins,
    squared_loss,
    transverse,
    u,
    v,
    x,
    z,
)

C, R = sp.symbols("C R")


@pytest.mark.parametrize("field", [0, sp.Rational(1, 2)])
def test_the_printed_equations_of_a_spherical_glass_hold_for_the_computed_c_and_r(field):
    model = spherical(-K3(s) - K4(s) - field * (v @ s + (v @ s) ** 2 / rk.N))
    times, observe = np.linspace(0, 1, 161), {"m": v @ s / rk.N, "z": z, **both(s)}
    result = rk.evolve(model, t=times, initial={s: u}, observe=observe, T=0.3, tol=1e-6)
    equations, later, earlier = rk.mean_field(model).equations, 120, 40
    rows = {rk.t: later, EARLIER: earlier, sp.S.Zero: 0}

    def value(expr, between=None):
        if isinstance(expr, Past):
            span = np.arange(rows[expr.args[2]], rows[expr.args[3]] + 1)
            return simpson(value(expr.args[0], span), x=times[span])
        if isinstance(expr, ProcessAverage):  # of v², or of v times the state at some time
            when = [node.args[1] for node in expr.atoms(At)]
            return result["m"].values[{**rows, BETWEEN: between}[when[0]]] if when else 1.0
        if isinstance(expr, At):
            return result[expr.args[0].name].values[tuple({**rows, BETWEEN: between}[a] for a in expr.args[1:])]
        if not expr.args:
            return float(expr.subs(rk.T, 0.3))
        parts = [value(argument, between) for argument in expr.args]
        return (
            parts[0] ** parts[1]
            if expr.is_Pow
            else sum(parts)
            if expr.is_Add
            else np.prod(np.broadcast_arrays(*parts), 0)
        )

    for kernel in C, R:
        slope = CubicSpline(times[earlier:], result[kernel.name][earlier:, earlier])(times[later], 1)
        assert value(equations[Rate(At(kernel, rk.t, EARLIER))]) == pytest.approx(slope, abs=1e-5)
    if field:
        (left,) = (side for side in equations if isinstance(side, Rate) and isinstance(side.args[0], ProcessAverage))
        assert value(equations[left]) == pytest.approx(CubicSpline(times, result["m"])(times[later], 1), abs=1e-5)
    multiplier = At(z, rk.t)
    assert value(equations[multiplier]) == pytest.approx(value(multiplier), abs=1e-5)


@pytest.mark.parametrize(
    ("model", "is_closed", "has_patterns"),
    [
        (mixed, True, False),
        (network, False, False),
        (rk.Dynamics({x: rk.RandomMatrix("W", symmetry=0) @ x.map(sp.tanh) - x}), True, False),
        (rk.Dynamics({x: -rk.grad(squared_loss, x)}), True, True),
        (transverse(lambda y: y / 2 + y**3), True, True),
        (transverse(lambda y: y**3), True, False),
        (rk.SpinDynamics(spins, J @ spins, rk.T), False, False),
    ],
)
def test_the_theory_has_its_parts_and_prints(model, is_closed, has_patterns):
    theory = rk.mean_field(model)
    assert (theory.is_closed, theory.pattern is not None) == (is_closed, has_patterns)
    defined = {left.args[0] for left in theory.kernels}
    used = {node.args[0] for side in theory.equations.values() for node in side.atoms(At) if len(node.args) == 3}
    assert used == defined
    assert len(str(theory).splitlines()) == len(theory.equations) == sp.latex(theory).count("&=")


def test_names_stay_text_in_latex():
    odd = rk.Vector("50% x")
    assert r"50\%" in sp.latex(rk.mean_field(rk.Dynamics({odd: rk.RandomMatrix("a#b", 0.5) @ odd})))
    assert "a#b" not in sp.latex(rk.mean_field(rk.Dynamics({odd: rk.RandomMatrix("a#b", 0.5) @ odd})))


y = sp.Symbol("y", real=True)
small = y / sp.sqrt(rk.N)


@pytest.mark.parametrize(
    "expr",
    [
        sp.tanh(2 * small),
        1 / (1 + sp.exp(-small)) - sp.S.Half,
        sp.sqrt(rk.N) * sp.sinh(small) + y**2,
        sp.log(sp.cosh(small)),
        sp.Max(small, 0) ** 2,
        sp.Max(sp.sin(small), -1),
        sp.Abs(small - sp.tanh(small)),
        sp.Piecewise((small, small < 1), (1, True)),
        sp.erf(y + small) * small,
    ],
    ids=str,
)
def test_the_leading_order_is_that_at_a_huge_size(expr):
    power, coefficient = leading_order(expr)
    for value in sp.Rational(7, 10), sp.Rational(-13, 10):
        scaled = (expr / rk.N**power).subs({y: sp.Float(value, 150), rk.N: 10**40})
        assert float(scaled) == pytest.approx(float(coefficient.subs(y, value)), abs=1e-12)
    assert coefficient != 0


def test_hidden_variables_take_the_size_of_what_drives_them():
    """A filter of ξ·x/√N and one of ξ·x/N, with factors that make up for it, are the same model."""
    patterns = rk.Patterns("xi", alpha * rk.N, condensed=0)
    hidden, results = rk.Hidden("h", patterns), []
    for size in sp.sqrt(rk.N), rk.N:
        rates = {
            x: -rk.Sum(patterns[mu] * hidden[mu], mu) * size / rk.N,
            hidden[mu]: patterns[mu] @ x / size - hidden[mu],
        }
        results.append(rk.evolve(rk.Dynamics(rates), t=[0.01, 2], initial={x: u}, observe={"o": u @ x / rk.N}, alpha=3))
    assert rk.compare(*results).max_error < 1e-8
    assert results[0]["o"][0] == pytest.approx(1 - 3 * (0.01**2 / 2 - 0.01**3 / 6), abs=1e-8)
