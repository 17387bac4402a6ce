"""`rk.minimize` against each of scikit-learn's solvers, on the same arrays. Answers are asserted, and times printed.

Each solver gets the loosest tolerance at which its weights are right to `ACCURACY`, which is our `tol`.
"""

import functools

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from tests import learning_models as m
from tests.benchmarks.peers import race, table

pytestmark = [pytest.mark.benchmark, pytest.mark.filterwarnings("ignore")]

ACCURACY = 1e-6
w, xi, mu, given = m.w, m.xi, m.mu, rk.Labels("given", m.xi)
field = xi[mu] @ w / sp.sqrt(rk.N)
squares = rk.Sum((given[mu] - field) ** 2, mu) / 2
MODELS = {
    "ridge": rk.Hamiltonian(squares + m.lam * (w @ w) / 2),
    "logistic": rk.Hamiltonian(rk.Sum(sp.log(1 + sp.exp(-given[mu] * field)), mu) + m.lam * (w @ w) / 2),
    "lasso": rk.Hamiltonian(squares + m.lam * w.map(sp.Abs).sum()),
}


def problem(name, size, alpha):
    rng = np.random.default_rng(0)
    examples, teacher = rng.normal(size=(round(alpha * size), size)) / np.sqrt(size), rng.normal(size=size)
    if name == "lasso":
        teacher *= rng.random(size) < 0.2
    labels = examples @ teacher + 0.1 * rng.normal(size=len(examples))
    return examples, np.sign(labels) if name == "logistic" else labels


def solvers(name, lam, count):
    models = pytest.importorskip("sklearn.linear_model", reason="scikit-learn is in the dependency group `peers`")
    shared = {"fit_intercept": False, "max_iter": 100_000}
    if name == "ridge":
        return {x: functools.partial(models.Ridge, lam, solver=x, **shared) for x in ("cholesky", "lsqr", "sparse_cg")}
    if name == "logistic":
        model = functools.partial(models.LogisticRegression, C=1 / lam, **shared)
        return {x: functools.partial(model, solver=x) for x in ("lbfgs", "newton-cg")}
    return {"coordinate descent": functools.partial(models.Lasso, lam / count, **shared)}


@pytest.mark.parametrize("size", [200, 1000, 2000])
@pytest.mark.parametrize(
    ("name", "alpha", "lam"),
    [
        ("ridge", 2, 0.1),
        ("ridge", 1, 1e-4),
        ("logistic", 3, 0.1),
        ("logistic", 1.5, 1e-3),
        ("lasso", 0.6, 0.1),
        ("lasso", 0.8, 0.02),
    ],
)
def test_against_scikit_learn(name, alpha, lam, size, rounds, report):
    examples, labels = problem(name, size, alpha)
    disorder = {xi: np.sqrt(size) * examples, given: labels}

    def ours(tol):
        return rk.minimize(MODELS[name], disorder=disorder, N=size, lam=lam, tol=tol)["w"].values[0]

    def theirs(solver, tol):
        return solver(tol=tol).fit(examples, labels).coef_.ravel()

    exact = ours(1e-12)

    def is_accurate(weights):
        return np.linalg.norm(weights - exact) <= ACCURACY * np.linalg.norm(exact)

    runs = {"replicatk": functools.partial(ours, ACCURACY)}
    for label, solver in solvers(name, lam, len(labels)).items():
        tol = next((10.0**-k for k in range(4, 14) if is_accurate(theirs(solver, 10.0**-k))), None)
        if tol is not None:
            runs[f"scikit-learn, {label}"] = functools.partial(theirs, solver, tol)
    answers, times = race(runs, rounds)
    assert len(runs) > 1
    assert is_accurate(answers["replicatk"])
    report(table(f"{name} at N = {size}, α = {alpha}, λ = {lam}. Target: 1× the fastest", times, "ms", 1e3))
