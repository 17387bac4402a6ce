"""Timings. Run with `uv run --group peers pytest -m benchmark`; each group puts replicatk beside its peer."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import replicatk as rk
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.launching.on_cpu import finished
from replicatk.simulation.equilibrium.problem import read_problem
from replicatk.simulation.equilibrium.runs import SamplerRun
from replicatk.simulation.equilibrium.system import SampledSystem
from tests.benchmarks.peers import race, table

SWEEPS, SAMPLES = 4000, 32
s, J = rk.Spins("s"), rk.RandomMatrix("J", "symmetric")
sk = rk.Hamiltonian(-(s @ J @ s) / 2)


def generated_sweeps(matrix, temperatures, sweeps):
    """Two replicas, with all that is measured after each sweep. As in the peer, only single spins flip.

    Each call goes on from the last, and gives the last energy at each temperature.
    """
    point = {"size": None, "temperature": 1, "n": 0, "rng": 0, "keywords": {}, "params": None}
    system = SampledSystem(read_problem(sk, disorder={J: matrix}, **point))
    run, ladder = SamplerRun(system, 0, 0), replace(ladder_at(system, [1.0] * len(temperatures)), reflects=False)
    ladder, model = replace(ladder, betas=1 / temperatures), run.model()
    states = run.states(model, ladder)

    def energies():
        finished(run.measuring(model, ladder, states, run.watch(states), 1, sweeps))
        return states[..., at.COUPLING].mean(axis=0) / len(matrix)

    return energies


def openjij_sweeps(matrix, temperatures, sweeps):
    """Its compiled loop alone, without the conversion of the model. It has no exchanges, so the chains take turns."""
    core, size = pytest.importorskip("openjij").cxxjij, len(matrix)
    graph, padded = core.graph.Dense(size), np.pad(-matrix, (0, 1))
    padded[-1, -1] = 1
    graph.set_interaction_matrix(padded)
    systems = [core.system.make_classical_ising(graph.gen_spin(k), graph) for k in range(len(temperatures))]

    def energies():
        for system, temperature in zip(systems, temperatures, strict=True):
            core.algorithm.Algorithm_SingleSpinFlip_run(system, 0, [(1 / temperature, 2 * sweeps)])
        spins = np.array([np.array(system.spin)[:-1] for system in systems])
        return -((spins @ matrix) * spins).sum(axis=1) / (2 * size)

    return energies


@pytest.mark.benchmark
@pytest.mark.parametrize(
    ("temperatures", "target"), [([1.0], 2), (np.geomspace(0.6, 2, 16), 4)], ids=["T = 1", "16 rungs"]
)
def test_metropolis(temperatures, target, rounds, report):
    matrix, sweeps = rk.draw_disorder(sk, N=1024, rng=0)["J"], SWEEPS // (2 * len(temperatures))
    codes = {"replicatk": generated_sweeps, "OpenJij": openjij_sweeps}
    with threadpool_limits(1):
        answers, seconds = race({x: code(matrix, np.array(temperatures), sweeps) for x, code in codes.items()}, rounds)
    np.testing.assert_allclose(*answers.values(), atol=0.1)  # one state's energy fluctuates by 0.02
    assert np.mean(answers["replicatk"]) == pytest.approx(
        np.mean(answers["OpenJij"]), abs=0.1 / len(temperatures) ** 0.5
    )
    title = f"A sweep of one SK chain at N = 1024, among {len(temperatures)} temperatures. Target: {target}× OpenJij"
    report(table(title, seconds, "µs", 1e6 / (2 * sweeps * len(temperatures))))


@pytest.mark.benchmark
def test_the_first_compilation(tmp_path, report):
    """Each is the whole first call on a machine, by the time of the processor."""
    script = (
        "import time, warnings, replicatk as rk; warnings.simplefilter('ignore'); start = time.process_time(); "
        "energy = rk.monte_carlo(rk.models.sherrington_kirkpatrick(), N=4, T=2, h=0, samples=8, rng=0, {})['energy']; "
        "print(time.process_time() - start, float(energy))"
    )
    for name, options in {"fixed": "sweeps=64", "evolving": "n=1, separation=32, duration=4"}.items():
        environment = os.environ | {"REPLICATK_CACHE": str(tmp_path / name)}
        printed = subprocess.check_output([sys.executable, "-c", script.format(options)], env=environment, text=True)
        seconds, energy = map(float, printed.split())
        assert energy == pytest.approx(-3 / 16, abs=0.1)  # −(N − 1)/(2NT) at a high temperature
        report(f"\nThe first rk.monte_carlo with {name} disorder takes {seconds:.1f} s. Target: 10 s")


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
