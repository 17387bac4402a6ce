"""A script is written from the printed equations and shares no numerics with `rk.solve`, so each checks the other."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from hypothesis import assume, given, settings

import replicatk as rk
from replicatk.codegen.statics.functions import RowFunction
from tests import learning_models as learning
from tests.export.theories import THEORIES, ansatz_of, values_of
from tests.statics import smooth_hamiltonians

slow = pytest.mark.slow


def script_of(ansatz, folder):
    return runpy.run_path(rk.generate(ansatz).export(folder / "script.py"))


@pytest.mark.parametrize(
    "name", [name if name in ("sk", "hopfield") else pytest.param(name, marks=slow) for name in THEORIES]
)
def test_a_script_finds_the_solution_of_rk_solve(name, tmp_path):
    theory = THEORIES[name]
    solution = rk.solve(ansatz_of(name, is_limit=False), near=theory.near, **theory.point)
    right = values_of(solution)
    script = script_of(ansatz_of(name), tmp_path)
    # Where there are several roots, it starts from one digit of the right one.
    guesses = {x: float(f"{right[x]:.1g}") for x in theory.guessed}
    parameters = {x: theory.point[x] for x in script["equations"].defaults if x in theory.point}
    found = script["solve"](near=guesses, **parameters)
    shared = set(found) & set(right)
    assert len(shared) > 1
    assert {x: found[x] for x in shared} == pytest.approx({x: right[x] for x in shared}, abs=2e-6, rel=2e-6)


@slow
@settings(max_examples=4, deadline=None)
@given(smooth_hamiltonians)
def test_any_theory_prints_and_its_script_has_the_values_of_its_expressions(drawn):
    ansatz = rk.replicate(drawn.hamiltonian).ansatz()
    assert rk.appendix(ansatz).count("subsection") == 6
    script = {"__name__": "script"}
    try:
        exec(rk.generate(ansatz).source, script)
    except rk.TooLarge:
        assume(False)
    # No saddle point, so that nothing cancels.
    point = {"T": 2.5, "n": -0.3, "q": 0.2, "q_diag": 0.6, "lambda": 3}
    y = [point.get(name, 0.25) for name in script["variables"]]
    parameters = {name: point.get(name, 0.25) for name in script["equations"].defaults}
    derived = sp.Tuple(ansatz.free_energy, *(left - right for left, right in ansatz.equations.items()))
    symbols = list(derived.free_symbols)
    right = RowFunction.of(symbols, derived)([[point.get(x.name, 0.25) for x in symbols]])[0]
    assume(np.isfinite(right).all())
    found = [script["free_energy"](y, **parameters), *script["residuals"](y, **parameters)]
    assert found == pytest.approx(right, abs=1e-7, rel=1e-7)


def test_a_script_runs_where_replicatk_and_sympy_cannot_be_imported(tmp_path):
    rk.generate(ansatz_of("sk")).export(tmp_path / "sk.py")
    for module in ("replicatk", "sympy", "numba", "mpmath"):
        (tmp_path / f"{module}.py").write_text("raise ImportError")
    run = [sys.executable, "sk.py", "T=0.7", "h=0.3"]
    printed = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    found = dict(line.split(" = ") for line in printed.splitlines())
    z, weights = np.polynomial.hermite_e.hermegauss(150)
    q = 0.5
    for _ in range(200):
        q = np.average(np.tanh((0.3 + np.sqrt(q) * z) / 0.7) ** 2, weights=weights)
    assert float(found["q"]) == pytest.approx(q, abs=1e-7)


@pytest.mark.parametrize("name", ["lambda", "np", "mean", "beta", "a b", "α", "2x", 'x"""\nraise SystemExit', "tol"])
def test_any_name_of_a_parameter_stays_a_name(name, tmp_path):
    s = rk.Spins("s")
    magnet = rk.Hamiltonian(-(s.sum() ** 2) / (2 * rk.N) - sp.Symbol(name, real=True) * s.sum())
    found = script_of(rk.replicate(magnet).ansatz(), tmp_path)["solve"](params={name: 0.2}, T=2)
    assert found["M"] == pytest.approx(np.tanh((found["M"] + 0.2) / 2), abs=1e-9)


def test_a_script_says_what_is_wrong_with_its_arguments(tmp_path):
    solve = script_of(ansatz_of("sk"), tmp_path)["solve"]
    for arguments, message in [
        ({"T": 1}, "give the parameters"),
        ({"T": 1, "h": 0, "J": 1}, "give the parameters"),
        ({"T": 0, "h": 0}, "zero_temperature"),
        ({"T": 1, "h": 0, "near": {"m": 1}}, "the variables are"),
    ]:
        with pytest.raises(ValueError, match=message):
            solve(**arguments)


def test_what_a_script_cannot_integrate_is_refused():
    with pytest.raises(rk.TooLarge, match="fewer steps"):
        rk.generate(rk.replicate(rk.models.sherrington_kirkpatrick()).ansatz(steps=3))
    a, b = learning.a, learning.b
    coupled = -(a @ learning.J @ b) + a.map(lambda x, y: x**4 + y**4 + x**2 * y**2, b).sum()
    with pytest.raises(rk.UnsupportedModel, match="another real variable"):
        rk.generate(rk.replicate(rk.Hamiltonian(coupled)).ansatz())
