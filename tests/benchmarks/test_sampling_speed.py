"""Timings. Run with `uv run --group peers pytest -m benchmark`; each group puts replicatk beside its peer."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import replicatk as rk
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.problem import read_problem
from replicatk.simulation.equilibrium.runs import Run
from replicatk.simulation.equilibrium.system import System

SWEEPS, SAMPLES = 4000, 32
s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
sk = rk.Hamiltonian(-(s @ J @ s) / 2)


def generated_sweeps(matrix):
    """Two replicas, with all that is measured after each sweep. As in the peer, only single spins flip."""
    point = {"size": None, "temperature": 1, "n": 0, "rng": 0, "keywords": {}, "params": None}
    system = System(read_problem(sk, disorder={J: matrix}, **point))
    run, ladder = Run(system, 0, 0), ladder_at(system, [1.0])._replace(reflects=False)
    model = run.model()
    states = run.states(model, ladder)

    def sweeps():
        rows = run.blank_records(1)
        system.call("chains", "measure", model, ladder, states, run.watch(states), rows, SWEEPS // 2, run.rng)
        return rows[0, at.ENERGY] / (SWEEPS // 2)

    return sweeps


def openjij_sweeps(matrix):
    """Its compiled loop alone, without the conversion of the model."""
    core, size = pytest.importorskip("openjij").cxxjij, len(matrix)
    graph, padded = core.graph.Dense(size), np.pad(-matrix, (0, 1))
    padded[-1, -1] = 1
    graph.set_interaction_matrix(padded)
    system = core.system.make_classical_ising(graph.gen_spin(0), graph)

    def sweeps():
        core.algorithm.Algorithm_SingleSpinFlip_run(system, 0, [(1.0, SWEEPS)])
        spins = np.array(system.spin)[:-1]
        return -spins @ matrix @ spins / (2 * size)

    return sweeps


@pytest.mark.benchmark(group=f"SK at N = 1024 and T = 1, {SWEEPS} sweeps")
@pytest.mark.parametrize("code", [generated_sweeps, openjij_sweeps], ids=["replicatk", "OpenJij"])
def test_metropolis(benchmark, code):
    with threadpool_limits(1):
        energy = benchmark.pedantic(code(rk.draw_disorder(sk, N=1024, rng=0)["J"]), rounds=9, warmup_rounds=1)
    assert energy == pytest.approx(-0.5, abs=0.08)


@pytest.mark.benchmark(group=f"ln Z of {SAMPLES} samples of SK at N = 20")
@pytest.mark.parametrize("code", ["product tables", "Gray code", "dwave"])
def test_enumeration(benchmark, code):
    # A quartic term of no size sends the same samples along the general path.
    general = rk.Hamiltonian(sk.expr + 1e-15 * s.sum() ** 4 / rk.N**3)

    def ours(hamiltonian):
        return rk.enumerate_states(hamiltonian, N=20, T=1, samples=SAMPLES, rng=0, threads=1)["log_z"].values

    run = lambda: ours(general if code == "Gray code" else sk)  # noqa: E731
    if code == "dwave":
        dimod, sampler = pytest.importorskip("dimod"), pytest.importorskip("dwave.samplers").TreeDecompositionSampler()
        matrices = (rk.draw_disorder(sk, N=20, rng=0, sample=k)["J"] for k in range(SAMPLES))
        models = [dimod.BQM(np.zeros(20), np.triu(-matrix), 0, "SPIN") for matrix in matrices]
        run = lambda: [sampler.sample(m, beta=1, marginals=False).info["log_partition_function"] for m in models]  # noqa: E731
    np.testing.assert_allclose(benchmark.pedantic(run, rounds=3, warmup_rounds=1), ours(sk), rtol=1e-11)


@pytest.mark.benchmark(group="rk.monte_carlo of SK at N = 256, 32 samples")
@pytest.mark.parametrize("threads", [1, None], ids=["one thread", "all cores"])
def test_samples_in_parallel(benchmark, threads):
    options = {"N": 256, "T": 1.3, "samples": 32, "sweeps": 1024, "rng": 0, "threads": threads}
    result = benchmark.pedantic(rk.monte_carlo, (sk,), options, rounds=3, warmup_rounds=1)
    assert result["energy"] == pytest.approx(-1 / 2.6, abs=0.01)


@pytest.mark.benchmark(group="rk.monte_carlo of 10 Hebbian patterns: the time is proportional to N")
@pytest.mark.parametrize("size", [1000, 8000])
def test_hebbian_cost(benchmark, size):
    start = {s: rk.Patterns("xi", 10, values=(-1, 1))[0]}
    options = {"N": size, "T": 0.5, "initial": start, "samples": 8, "sweeps": 128, "rng": 0, "threads": 1}
    result = benchmark.pedantic(rk.monte_carlo, (rk.models.hopfield(10),), options, rounds=3, warmup_rounds=1)
    assert result["m"][0] == pytest.approx(0.9575, abs=0.02)
