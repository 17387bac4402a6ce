"""The samplers' CUDA source: compiled by NVRTC, and run against the CPU under the host shim or on a GPU.

Both backends draw the same random numbers, so they take the same moves, and differ only by rounding.
"""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest

import replicatk as rk
from replicatk.codegen.printers.cuda.launch import OPTIONS, LaunchGrid
from replicatk.runtime.device import STACK_BYTES
from replicatk.runtime.workers import workers
from replicatk.simulation.equilibrium import traces
from replicatk.simulation.equilibrium.evolving import EvolvingRun, Moving
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.launching import on_gpu
from replicatk.simulation.equilibrium.launching.cuda_source import cuda_source
from replicatk.simulation.equilibrium.problem import read_backend, read_problem
from replicatk.simulation.equilibrium.runs import SamplerRun
from replicatk.simulation.equilibrium.structures import Pace
from replicatk.simulation.equilibrium.system import SampledSystem
from replicatk.verify.strategies.random_hamiltonians import RandomHamiltonian
from tests import fake_cupy, nvrtc
from tests import learning_models as learning
from tests.codegen.printers.test_cuda_device import limit_memory, on_an_h100
from tests.host_shim import RawKernel

slow = pytest.mark.slow
sk = rk.models.sherrington_kirkpatrick()


def drawn(values, *terms, weights=None):
    example = RandomHamiltonian(values, terms, weights)
    return example.hamiltonian, example.parameters


MODELS = {
    "SK": (sk, {"h": 0.2}),
    "three values": drawn(
        (-1, 0, 2),
        "matrix",
        "tensor 1",
        "tensor 3",
        "site term",
        "sequence",
        "hinge",
        "fields",
        weights=(0.2, 0.5, 0.3),
    ),
    "sphere": drawn(None, "matrix", "tensor 4", "quartic", "wall"),
    "real spins": (
        rk.Hamiltonian(learning.logistic + learning.squares(learning.t)),
        {"alpha": 7, "lam": 1, "delta": 1},
    ),
    "species": (rk.Hamiltonian(learning.bipartite), {"gamma": 0.5, "h": 0.1}),
}
# The shim's device holds 1024 threads.
GRIDS = {
    "warps that share a block": LaunchGrid(1, 64, 32),
    "a block": LaunchGrid(2, 128, 128),
    "several blocks": LaunchGrid(2, 64, 128),
}


def system_of(name, backend, size, n=0):
    hamiltonian, parameters = MODELS[name]
    point = {"size": size, "temperature": 1.3, "n": n, "rng": 1, "disorder": None, "params": None}
    first_spins = rk.Spins("s").sum() if name == "SK" else None
    observe = first_spins and {"cube": first_spins**3}
    return SampledSystem(
        read_problem(hamiltonian, keywords=parameters, observe=observe, **point), 1, read_backend(backend)
    )


def assert_same(found, expected):
    """Of nested results."""
    if isinstance(expected, dict):
        found, expected = [found[name] for name in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def chains(name, backend, size=6, count=3, sweeps=16):
    """The stage and the last spins of each run, with tempering and moves of pairs."""
    system = system_of(name, backend, size)
    runs, ladder = [SamplerRun(system, k, k) for k in range(count)], ladder_at(system, [0.9, 0.6, 0.3])
    with workers(2) as pool:
        stages = system.finish([run.stage(replace(ladder, moves_pairs=True), sweeps) for run in runs], pool, "")
    assert all((run.spins[:, 0] != run.starts).any() for run in runs)
    return stages, [run.spins for run in runs]


def evolved(name, backend, n):
    """The stage, the tally and the last disorder of each run."""
    system = system_of(name, backend, 6, n)
    moving = Moving(system)
    moving.is_gauged = name == "SK"
    runs, pace = [EvolvingRun(moving, k, k) for k in range(2)], Pace(steps=4, pool=2 * moving.drivers, gap=1)
    with workers(2) as pool:
        done = system.finish([run.annealing(ladder_at(system, [0.9, 0.5]), pace, 1.5, 2) for run in runs], pool, "")
    assert all((runs[0].evolved()[symbol] != runs[0].arrays()[symbol]).any() for symbol in moving.symbols)
    return done, [run.evolved() for run in runs]


def use_grid(monkeypatch, name):
    monkeypatch.setattr(on_gpu, "best_grid", lambda *_: GRIDS[name])


@pytest.mark.parametrize("sampler", [rk.enumerate_states, rk.monte_carlo])
def test_without_a_gpu_the_backend_is_unavailable(sampler, monkeypatch):
    with fake_cupy.installed(monkeypatch, device_count=lambda: 0), pytest.raises(rk.BackendUnavailable, match="GPU"):
        sampler(sk, N=4, T=1, h=0, backend="cupy")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(rk.BackendUnavailable, match="CuPy"):
        sampler(sk, N=4, T=1, h=0, backend="cupy")
    with pytest.raises(rk.UnsupportedModel, match="NumPy"):
        sampler(sk, N=4, T=1, h=0, backend="numpy")


@slow
@pytest.mark.parametrize(
    ("name", "kernel"), [("SK", "measure"), ("three values", "walk"), ("sphere", "measure"), ("real spins", "anneal")]
)
def test_the_kernels_compile_for_an_h100(name, kernel):
    log = nvrtc.compile_for_sm_90(cuda_source(system_of(name, "numba", 6).source.text, kernel), *OPTIONS)
    assert "warning" not in log, log
    assert max(map(int, re.findall(r"Used (\d+) registers", log))) <= 128
    assert max(map(int, re.findall(r"(\d+) bytes cumulative stack size", log)), default=0) <= STACK_BYTES


@slow
@pytest.mark.parametrize("name", MODELS)
def test_chains_follow_those_of_the_cpu(name, cupy):
    assert_same(chains(name, "cupy"), chains(name, "numba"))


@slow
@pytest.mark.parametrize("grid", GRIDS)
def test_every_kind_of_team_sweeps_by_blocks_of_sites(grid, cupy, monkeypatch):
    use_grid(monkeypatch, grid)
    assert_same(*(chains("SK", backend, size=267, sweeps=2) for backend in ("cupy", "numba")))


@slow
@pytest.mark.parametrize(
    ("name", "n", "grid"),
    [
        *(("SK", 3, grid) for grid in GRIDS),
        ("three values", -1, "several blocks"),
        ("three values", 2, "warps that share a block"),
        ("species", -1, "a block"),
        ("real spins", 0.5, "a block"),
    ],
)
def test_disorder_evolves_as_on_the_cpu(name, n, grid, cupy, monkeypatch):
    use_grid(monkeypatch, grid)
    assert_same(evolved(name, "cupy", n), evolved(name, "numba", n))


@slow
@pytest.mark.filterwarnings("ignore::replicatk.SamplingWarning")
@pytest.mark.parametrize("options", [{"sweeps": 8}, {"n": -1, "separation": 8, "duration": 1}], ids=str)
def test_monte_carlo_gives_the_result_of_the_cpu(options, cupy):
    point = {"N": 4, "T": 2, "h": 0.2, "samples": 8, "rng": 0, "tempering": False, **options}
    found, expected = (rk.monte_carlo(sk, backend=backend, **point) for backend in ("cupy", "numba"))
    assert_same(dict(found.data_vars), dict(expected.data_vars))
    assert RawKernel.launches or cupy.ndarray is not fake_cupy.DeviceArray


@slow
@pytest.mark.parametrize(
    ("name", "size", "method"), [("SK", 12, "product tables"), ("SK", 5, "Gray code"), ("three values", 8, "Gray code")]
)
def test_enumeration_gives_the_result_of_the_cpu(name, size, method, cupy, monkeypatch):
    """At N = 8 three values take nine walks, here in chunks of four."""
    for constant in ("_CHUNK", "_GPU_CHUNK"):
        monkeypatch.setattr(traces, constant, 3000)
    hamiltonian, parameters = MODELS[name]
    point = {"N": size, "T": 0.7, "samples": 3, "rng": 0, **parameters}
    found, expected = (rk.enumerate_states(hamiltonian, backend=backend, **point) for backend in ("cupy", "numba"))
    assert method in found.attrs["method"]
    assert_same(dict(found.data_vars), dict(expected.data_vars))


@slow
def test_runs_come_in_batches_that_fit_the_device_or_are_refused(monkeypatch):
    sizes, launch = [], on_gpu.launch_together
    monkeypatch.setattr(
        on_gpu, "launch_together", lambda calls, *rest: sizes.append(len(calls)) or launch(calls, *rest)
    )
    with fake_cupy.installed(monkeypatch):
        limit_memory(monkeypatch, 100_000)
        assert_same(*(chains("SK", backend, count=5, sweeps=2) for backend in ("cupy", "numba")))
        assert len(sizes) > 1 and sum(sizes) == 5 and max(sizes) > 1
        with pytest.raises(rk.TooLarge, match="GPU's memory"):
            chains("SK", "cupy", size=200)


@pytest.mark.parametrize(
    ("runs", "chains_in_each", "team"), [(4096, 2, 32), (1000, 2, 64), (200, 40, 256), (16, 40, 1280)]
)
def test_each_chain_gets_a_warp_as_far_as_an_h100_holds_them(runs, chains_in_each, team):
    assert on_gpu.best_grid(runs, 32 * chains_in_each, 132, on_an_h100).team == team
