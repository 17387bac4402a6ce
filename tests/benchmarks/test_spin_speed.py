"""Spin updates through `rk.simulate`, beside hand-written Numba loops. Means are asserted, times printed."""

import numba
import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from tests.benchmarks.peers import race, table

pytestmark = pytest.mark.benchmark

s, xi, J = rk.Spins("s"), rk.Patterns("xi", sp.Symbol("p"), values=(-1, 1)), rk.RandomMatrix("J", "symmetric")
m, mu = rk.overlap("m", xi, s), xi.index("mu")
TAU, TEMPERATURE = 5, 0.7
FIELDS = {
    "patterns": rk.Sum(xi[mu] * m[mu], mu),
    "tanh": rk.Sum(xi[mu] * sp.tanh(2 * m[mu]), mu),
    "adaptation": rk.Sum(xi[mu] * (m[mu] - rk.delayed(m[mu], sp.exp(-rk.t / TAU) / TAU) / 5), mu),
    "matrix": xi[0] * m[0] + J @ s / 2,
}


@numba.njit(fastmath=True)
def glauber_by_hand(kind, patterns, matrix, sweeps, rng):
    """The patterns of one site lie together. Overlaps and local fields follow each flip."""
    sites, count = patterns.shape
    spins, slow = patterns[:, 0].copy(), np.zeros(count)
    overlaps, local = spins @ patterns / sites, matrix @ spins if kind == "matrix" else spins
    is_tanh, is_adapting, has_matrix = kind == "tanh", kind == "adaptation", kind == "matrix"
    weights = np.tanh(2 * overlaps)
    for _ in range(sweeps * sites):
        site, field = int(rng.random() * sites), 0.0
        if has_matrix:
            field = patterns[site, 0] * overlaps[0] + local[site] / 2
        elif is_adapting:
            for k in range(count):
                slow[k] += (overlaps[k] - slow[k]) * (1 / (TAU * sites))
                field += patterns[site, k] * (overlaps[k] - slow[k] * 0.2)
        else:
            for k in range(count):
                field += patterns[site, k] * (weights[k] if is_tanh else overlaps[k])
        new = 1.0 if rng.random() * (1 + np.exp(-2 * field / TEMPERATURE)) < 1 else -1.0
        if new != spins[site]:
            spins[site] = new
            for k in range(count):
                overlaps[k] += 2 * new / sites * patterns[site, k]
            for k in range(count if is_tanh else 0):
                weights[k] = np.tanh(2 * overlaps[k])
            for j in range(sites if has_matrix else 0):
                local[j] += 2 * new * matrix[site, j]
    return overlaps[0]


@numba.njit(fastmath=True)
def parallel_by_hand(kind, patterns, matrix, sweeps, rng):
    sites, count = patterns.shape
    spins, slow = patterns[:, 0].copy(), np.zeros(count)
    for _ in range(sweeps):
        overlaps = spins @ patterns / sites
        slow += (1 - np.exp(-1 / TAU)) * (overlaps - slow)
        if kind == "matrix":
            field = patterns[:, 0] * overlaps[0] + matrix @ spins / 2
        else:
            field = patterns @ (np.tanh(2 * overlaps) if kind == "tanh" else overlaps - slow / 5 * (kind != "patterns"))
        for site in range(sites):
            spins[site] = 1.0 if rng.random() * (1 + np.exp(-2 * field[site] / TEMPERATURE)) < 1 else -1.0
    return (spins @ patterns)[0] / sites


@pytest.mark.parametrize("update", ["glauber", "parallel"])
@pytest.mark.parametrize(
    ("kind", "sites", "count"),
    [
        ("patterns", 200, 3),
        ("patterns", 100_000, 5),
        ("patterns", 4000, 100),
        ("tanh", 2000, 10),
        ("adaptation", 200, 3),
        ("adaptation", 20_000, 10),
        ("matrix", 200, 1),
        ("matrix", 2000, 1),
    ],
)
def test_spin_updates(update, kind, sites, count, rounds, report):
    model = rk.SpinDynamics(s, FIELDS[kind], TEMPERATURE, update)
    arrays, sweeps = rk.draw_disorder(model, N=sites, rng=0, p=count), 10**6 // sites
    patterns, matrix = np.ascontiguousarray(arrays["xi"].T), arrays.get("J", np.empty((0, 0)))
    by_hand = glauber_by_hand if update == "glauber" else parallel_by_hand

    def own():
        return rk.simulate(model, t=[sweeps], initial={s: xi[0]}, disorder=arrays, rng=0)["m"].values[0, 0, 0]

    runs = {
        "replicatk": own,
        "Numba by hand": lambda: by_hand(kind, patterns, matrix, sweeps, np.random.default_rng(0)),
    }
    answers, times = race(runs, rounds)
    if sites >= 2000:  # a small system leaves its pattern
        assert answers["replicatk"] == pytest.approx(answers["Numba by hand"], abs=6 / np.sqrt(sites))
    report(table(f"{update}, {kind}, N = {sites}, p = {count}", times, "ns/update", 1e9 / sweeps / sites))
