import pickle

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from tests.statics import hopfield, sk


def test_one_replica_is_annealed():
    annealed = pickle.loads(pickle.dumps(sk.subs(rk.n, 1)))
    right = -2 * np.log(2 * np.cosh(0.25)) - 1 / 8
    assert float(annealed.subs({"T": 2, "h": 0.5, "q": 0}).free_energy) == pytest.approx(right, abs=1e-12)
    assert rk.solve(annealed.subs("h", 0.5), T=2).f == pytest.approx(right, abs=1e-12)
    assert not sp.Tuple(*annealed.equations.values(), annealed.replicon, annealed.loop(3)).has(rk.n)


def test_every_kind_of_ansatz_prints_after_it():
    for ansatz in (hopfield, rk.replicate(hopfield.hamiltonian).ansatz(steps=1), hopfield.zero_temperature(n=-1)):
        given = ansatz.subs("alpha", sp.Rational(1, 7))
        assert "alpha" in str(ansatz)
        assert "alpha" not in str(given) + sp.latex(given)
    assert "alpha" not in str(hopfield.subs({"alpha": 2, "n": -1}).zero_temperature().margin)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sk.subs("g", 1), "`g`"),
        (lambda: sk.subs(rk.T, 0), "zero_temperature"),
        (lambda: rk.solve(sk.subs("h", rk.T), T=1), "into the Hamiltonian"),
        (lambda: rk.solve(sk.subs("h", 1), T=1, h=2), "has set `h`"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(rk.ReplicatkError, match=message):
        call()
