"""A model prints as it was written."""

import pickle

import pytest
import sympy as sp

import replicatk as rk

s, u, xi = rk.Vector("s"), rk.RandomVector("u"), rk.Patterns("xi", 3)
J, A, K = rk.RandomMatrix("J", 0), rk.RandomMatrix("A", "antisymmetric"), rk.RandomTensor("K", 3)
m, mu, z = rk.overlap("m", xi, s), xi.index("mu"), rk.Multiplier("z", s)
a, b = sp.symbols("a b")
NAMES = {**globals(), "Sum": rk.Sum, "grad": rk.grad, "normalize": rk.normalize}


@pytest.mark.parametrize(
    "text",
    [
        "J @ s - s + a*u",
        "-z*s + a*(A @ (Sum((m[mu] + m[mu]**3)*xi[mu + 1], mu) - z*s))",
        "(u - s)/(a*b) - (a + b)*s",
        "s - (u - J.T @ (a*s))",
        "(A + 2*J) @ (-s) + 3*normalize(s + u)/2",
        "-grad(a*K(s), s) - Sum(-m[mu]*xi[mu] + xi[mu + 1], mu)/a**2",
    ],
)
def test_the_printed_rate_is_the_text_that_made_it(text):
    model = rk.Dynamics({s: eval(text, NAMES)})
    assert str(model).splitlines()[0] == f"d/dt s = {text}"
    latex = sp.latex(model)
    assert (latex.count("{"), latex.count(r"\left")) == (latex.count("}"), latex.count(r"\right"))


@pytest.mark.parametrize(
    "text",
    [
        "-(spins @ S @ spins)/2 - a*K(spins) - b*spins.sum()**2/(2*N) + a*(spins @ spins) - b*spins.sum()",
        "N*Sum(m[mu]**2, mu) + a*Abs(s).sum() - (u @ s)",
    ],
)
def test_a_hamiltonian_prints_from_its_couplings_down_to_its_fields(text):
    own = {"spins": rk.Spins("spins", values=(-1, 0, 1)), "S": rk.RandomMatrix("S", "symmetric"), "N": rk.N}
    assert str(rk.Hamiltonian(eval(text, NAMES | own | {"Abs": lambda v: v.map(sp.Abs)}))) == text


def test_the_spelling_survives_a_pickle_and_changes_no_result():
    models = [rk.Dynamics({s: rate}) for rate in (a * (u - s), -a * s + a * u)]
    assert str(models[0]) != str(models[1])
    assert [str(pickle.loads(pickle.dumps(model))) for model in models] == list(map(str, models))
    run = {"t": [1], "initial": {s: u}, "N": 3, "a": 1, "backend": "numpy"}
    assert len({rk.simulate(model, **run).attrs["model"] for model in models}) == 1


def test_a_text_that_doubles_in_a_loop_stays_short():
    rate = s
    for _ in range(40):
        rate = rate + rate
    assert len(str(rk.Dynamics({s: rate}))) < 2000
