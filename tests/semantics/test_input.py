"""Names, parameters and arrays as users give them."""

import numpy as np
import pytest
import scipy.sparse
import sympy as sp

import replicatk as rk
from tests import du
from tests.du import A, initial, sigma, xi

NAMES = ["beta", "gamma", "lambda", "E", "I", "S", "e", "np", "xp", "i", "mu", r"\mu", "β", "u_0'", "tol", "sites"]
NAMES += ["q", "r", "x", "z", "m", "g", "k", "c", "n", "real", 'a"""b', "a\nraise SystemExit", "*/ x", "../../up"]


def test_any_name_gives_the_same_numbers(backend):
    symbols = [sp.Symbol(name) for name in NAMES]
    weights = np.arange(1, len(NAMES) + 1) / len(NAMES) ** 2
    decay = sum(sp.exp(-k) * symbol for k, symbol in enumerate(symbols)) + sp.E / 10
    expected = np.exp(-(np.exp(-np.arange(len(NAMES))) @ weights + np.e / 10))
    state, patterns = rk.Vector("y\n'"), rk.Patterns("out\\", 2, values=(-1, 1))
    model = rk.Dynamics({state: -decay * state})
    run = {
        "t": [1],
        "initial": {state: patterns[0]},
        "params": dict(zip(symbols, weights, strict=True)),
        "backend": backend,
    }
    assert rk.evolve(model, **run)["m"][0, 0] == pytest.approx(expected)
    assert rk.simulate(model, N=9, **run)["m"][0, 0, 0] == pytest.approx(expected)


def test_keywords_reach_unicode_names():
    model = rk.Dynamics({sigma: -sp.Symbol("ϕ") * sigma})
    assert rk.generate(model, "numpy")(0, [1], ϕ=3) == [-3]


def test_results_use_the_overlaps_names():
    zeta, eta = rk.Patterns("zeta", 3), rk.RandomVector("eta")
    first, second = rk.overlap("recall", xi, sigma), rk.overlap("bias", eta, sigma)
    model = rk.Dynamics({sigma: first[0] * second * zeta[0]})
    result = rk.simulate(model, t=[0], initial=initial, N=5, backend="numpy")
    assert {name: values.shape for name, values in result.items()} == {
        "recall": (1, 1, 10),
        "bias": (1, 1),
        "m_zeta_sigma": (1, 1, 3),
    }


@pytest.mark.parametrize(
    ("rate", "reason"),
    [
        ((sp.Symbol("b") + sp.Symbol("b", positive=True)) * sigma, "two different symbols are named `b`"),
        (sp.Symbol("a") * A @ sigma, "two different symbols are named `a`"),
        (sigma / sp.Symbol("N"), r"Use `rk\.N`"),
        (sigma * sp.Symbol("T"), r"Use `rk\.T`"),
        (sigma * sp.Symbol("t"), r"Use `rk\.t`"),
        (xi[0] + rk.Patterns("xi", 3)[0], "named `xi`"),
        (du.m[0] * rk.overlap("m", rk.RandomVector("eta"), sigma) * sigma, "named `m`"),
        (xi[du.mu], "free index `mu`"),
        (rk.Vector("tau"), "`tau`, which has no rate"),
        (du.m[0], "must be a vector"),
        (rk.Multiplier("g", sigma) * A @ sigma, "no value of `g`"),
        (rk.Multiplier("g", sigma) ** 2 * sigma + xi[0], "not linear"),
    ],
)
def test_ambiguous_or_incomplete_models(rate, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.Dynamics({sigma: rate})


disorder = {"xi": np.random.default_rng(0).integers(-2, 3, (10, 12)), "A": np.triu(np.ones((12, 12)), 1) / 4}
disorder["A"] = disorder["A"] - disorder["A"].T


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x.astype(np.float32),
        lambda x: x.astype(">f8"),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
        lambda x: np.broadcast_to(x.astype(float), x.shape),
        lambda x: x.tolist(),
        lambda x: scipy.sparse.csr_array(x) if x.ndim == 2 else tuple(x),
    ],
)
def test_arrays_in_any_form_give_the_same_result(backend, convert):
    def run(change):
        given = {xi: change(disorder["xi"]), A: change(disorder["A"])}
        return rk.simulate(
            du.model, t=[0.1], initial={sigma: change(disorder["xi"][0])}, disorder=given, u=2, backend=backend
        )["m"]

    np.testing.assert_array_equal(run(convert), run(lambda x: x.astype(float)))


def test_users_arrays_are_left_alone():
    start = np.full(12, 1 + 1e-7)
    rk.simulate(
        rk.Dynamics({sigma: xi[0] - rk.Multiplier("g", sigma) * sigma}), t=[1], initial={sigma: start}, backend="numpy"
    )
    np.testing.assert_array_equal(start, 1 + 1e-7)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"disorder": {xi: disorder["xi"].T}}, "transpose"),
        ({"disorder": {xi: disorder["xi"].T}, "N": None}, "transpose"),
        ({"disorder": {xi: np.where(disorder["xi"] == 2, np.nan, 1)}}, "NaN"),
        ({"disorder": {xi: disorder["xi"] * 1j}}, "real numbers"),
        ({"disorder": {xi: [[1, 2], [3]]}}, "rectangular"),
        ({"disorder": {A: np.abs(disorder["A"])}}, "not antisymmetric"),
        ({"disorder": {A: disorder["A"]}, "N": 13}, "N = 13"),
        ({"disorder": {rk.RandomVector("eta"): np.ones(12)}}, "does not use.*A, xi"),
        ({"initial": {}}, "one start for each state"),
        ({"initial": {sigma: sigma}}, "no state"),
        ({"initial": {sigma: xi}}, "subscript"),
        ({"t": [1, 0.5]}, "increasing"),
        ({"t": []}, "increasing"),
        ({"b": 1}, "`b` is neither.*The parameters are: a, u"),
        ({"params": {du.u: 3}}, "twice"),
        ({"u": -1}, "declared nonnegative"),
        ({"u": np.nan}, "finite"),
        ({"u": [1, 2]}, "one finite real number"),
        ({"N": None}, "Pass `N=`"),
        ({"N": 10.5}, "whole number"),
        ({"samples": 0}, "whole number"),
        ({"rng": "seed"}, "seed"),
        ({"dt": 0.01}, "method='euler'"),
        ({"method": "euler"}, "`dt`"),
        ({"backend": "jax"}, "'numba', 'numpy' or 'cupy'"),
        ({"observe": {"m": sigma @ sigma}}, "already names"),
        ({"observe": {"t": sigma @ sigma}}, "dimension"),
        ({"observe": [sigma @ sigma]}, "dict"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, reason):
    with pytest.raises(rk.ReplicatkError, match=reason):
        rk.simulate(du.model, **{"t": [1], "initial": initial, "N": 12, "a": 2, "u": 2, **arguments})


def test_a_missing_parameter_lists_the_right_names():
    with pytest.raises(rk.InvalidInput, match=r"no value for `u`\. The parameters are: a, u.*params="):
        rk.simulate(du.model, t=[1], initial=initial, N=12, a=2)
