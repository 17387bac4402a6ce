"""Stores that release 0.3.0 left half finished, under Python 3.11. They stay as they were written.

Each has run the program of its name at x = 1 and 2, with K = 2, and lacks x = 3.
"""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sympy as sp

import replicatk as rk
from replicatk.results.trees import as_json
from tests.analysis.sweeps.programs import plain_loop, started

STORES = Path(__file__).parents[2] / "results" / "format_1_half_finished"
PROGRAMS = {
    "recorded": """
        import model
        H, weights = rk.models.sherrington_kirkpatrick(), np.arange(4)
        def f(x, shift=1):
            return model.field(x) + weights[x] + isinstance(H, rk.Hamiltonian) + shift
        --- model.py
        h = K
        def field(T): return h / T
    """,
    "statics": """
        s, three, J = rk.Spins("s"), rk.Spins("s", (-1, 0, 1)), rk.RandomMatrix("J", "symmetric")
        eta, zeta = rk.RandomVector("eta"), rk.RandomVector("zeta", values=(-1, 2), frozen=True)
        xi, many = rk.Patterns("xi", count=2), rk.Patterns("u", count=rk.N / 5, condensed=2)
        m, w, mu = rk.overlap("m", xi, s), rk.overlap("w", many, three), many.index("mu")
        tensor = rk.RandomTensor("B", 3, scale=sp.Symbol("b"))
        fields = rk.Hamiltonian(-(s @ J @ s) / 2 - tensor(s) - 0.3 * eta @ s - zeta @ s - K * rk.N * m[0] * m[1])
        squares = three.map(lambda x: x**2)
        sites = rk.Hamiltonian(-rk.N * rk.Sum(w[mu] ** 2, mu) / 2 + eta @ squares + squares.sum() ** 2 / rk.N)
        catalogue = [rk.models.random_field_sk(), rk.models.spherical_hopfield(), rk.models.perceptron()]
        actions = [rk.replicate(H) for H in (fields, sites, *catalogue)]
        symmetric, broken = actions[1].ansatz(steps=0), actions[0].ansatz(steps=2)
        cold = rk.replicate(rk.models.hopfield()).ansatz(steps=0).zero_temperature()
        f = lambda x: x + len([fields, sites, catalogue, actions, symmetric, broken, cold])
    """,
    "dynamics": """
        x, s, xi = rk.Vector("x"), rk.Spins("s"), rk.Patterns("xi", count=3)
        m, mu, J = rk.overlap("m", xi, x), xi.index("mu"), rk.RandomMatrix("J", "symmetric")
        model = rk.Dynamics({x: K * J @ x - x + rk.Sum(xi[mu + 1] * m[mu], mu)}, temperature=rk.T)
        parts, exact = [x, s, xi, m, mu, J, {x: xi[0]}], rk.hierarchy(model)
        catalogue = [rk.models.hidden_neurons(), rk.models.transverse_force(), rk.models.nonreciprocal_hopfield()]
        f = lambda x: x + len([model, parts, exact, catalogue])
    """,
    "handed_on": """
        import config
        def field(settings, T): return settings.h / T
        f = lambda x: field(config, x)
        --- config.py
        h = K
    """,
    "reading": """
        import filecmp
        f = lambda x: x + filecmp.cmp("one.txt", "other.txt", shallow=False)
        --- one.txt
        2
        --- other.txt
        K
    """,
}
pytestmark = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the fingerprints hold Python 3.11's bytecode")


class Counting(ThreadPoolExecutor):
    count = 0

    def submit(self, task):
        self.count += 1
        return super().submit(task)


def resumed(name, folder, k=2, **options):
    """The number of points that had to run."""
    if not (folder / "store").exists():
        shutil.copytree(STORES / name, folder / "store")
        assert rk.load(folder / "store")["failed"].values.tolist() == [False, False, True]
    with started(PROGRAMS[name], folder, k) as script, Counting(1) as executor:
        found = rk.sweep(script.f, script.grid, store="store", executor=executor, **options)
        assert found["value"].values.tolist() == rk.load("store")["value"].values.tolist() == plain_loop(script)
    return executor.count


def test_a_kernel_is_recorded_as_a_function_of_the_time():
    """As that release wrote it, so a store of a model with a memory resumes."""
    signal, kernel = sp.Symbol("a"), rk.t * sp.exp(-rk.t)
    signal_tree, kernel_tree = (json.loads(as_json(x)) for x in (signal, kernel))
    assert json.loads(as_json(rk.delayed(signal, kernel))) == ["Delayed", signal_tree, kernel_tree]


def test_it_resumes_with_the_same_function_only(tmp_path):
    for count in (1, 0):
        with pytest.raises(rk.InvalidInput, match=r"What differs: `model\.(field|h)`"):
            resumed("recorded", tmp_path, k=3)
        assert resumed("recorded", tmp_path) == count


def test_hamiltonians_and_ansatzes_are_recognised_although_their_classes_have_changed(tmp_path):
    with pytest.raises(rk.InvalidInput, match=r"What differs: `\w+`, `\w+`, `\w+`\. ") as refusal:
        resumed("statics", tmp_path, k=3)
    assert all(f"`{name}`" in str(refusal.value) for name in ("fields", "actions", "broken"))
    assert resumed("statics", tmp_path) == 1


def test_vectors_and_equations_of_motion_are_recognised_too(tmp_path):
    with pytest.raises(rk.InvalidInput, match=r"What differs: `(model|exact)`, `(model|exact)`\. "):
        resumed("dynamics", tmp_path, k=3)
    assert resumed("dynamics", tmp_path) == 1


@pytest.mark.parametrize(("name", "named"), [("handed_on", r"`config\.h`"), ("reading", r"the file one\.txt")])
def test_what_it_did_not_record_needs_the_users_word(name, named, tmp_path):
    for _ in range(2):
        with pytest.raises(rk.InvalidInput, match=f"{named} .which release 0.3.0 did not record"):
            resumed(name, tmp_path)
    with pytest.warns(rk.SweepWarning, match="is trusted"):
        resumed(name, tmp_path, trust=True)
    assert resumed(name, tmp_path) == 0
    with pytest.raises(rk.InvalidInput, match="What differs"):
        resumed(name, tmp_path, k=3)
