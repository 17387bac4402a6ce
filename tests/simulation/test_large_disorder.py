"""Large matrices and tensors come from the counter-based stream, on the host or on the GPU."""

import math

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.codegen.drawing import device_source
from replicatk.codegen.printers.cuda.launch import OPTIONS
from replicatk.simulation import disorder
from tests import fake_cupy, nvrtc, stream
from tests.fake_cupy import Memory, on_host
from tests.host_shim import RawKernel

sigma, eta = rk.Vector("sigma"), rk.RandomVector("eta")
K = rk.RandomTensor("K", order=3)
SYMMETRIES = ["symmetric", "antisymmetric", 0, 0.6]


def network(symmetry):
    return rk.Dynamics({sigma: rk.RandomMatrix("J", symmetry=symmetry, scale=2) @ sigma.map(sp.tanh) - sigma})


def matrix_of(model):
    (symbol,) = disorder.disorder_of(model.written)
    return symbol


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(disorder, "_LARGE", 1)
    monkeypatch.setattr(disorder, "_TENSOR_ROW", 1000)


@pytest.mark.parametrize(("symmetry", "correlation"), list(zip(SYMMETRIES, [1, -1, 0, 0.6], strict=True)))
def test_a_large_matrix_has_its_law(symmetry, correlation):
    size = 2048
    matrix = rk.draw_disorder(network(symmetry), N=size, rng=1)["J"] * math.sqrt(size) / 2
    assert not matrix.diagonal().any()
    is_below = np.tri(size, k=-1, dtype=bool)
    below, above, error = matrix[is_below], matrix.T[is_below], math.sqrt(2) / size
    for half in (below, above):
        assert abs(half.mean()) < 4 * error
        assert abs(half @ half / len(half) - 1) < 4 * math.sqrt(2) * error
    assert abs(below @ above / len(below) - correlation) < 4 * math.sqrt(2) * error
    assert abs(np.mean(matrix[1:] * matrix[:-1])) < 4 * error
    if abs(correlation) == 1:
        np.testing.assert_array_equal(above, correlation * below)


def test_its_rows_are_those_that_the_manual_defines():
    """The pair (1, 1) names the symmetric matrices, of which this is the first."""
    matrix = rk.draw_disorder(network("symmetric"), N=2048, rng=7, sample=3)["J"]
    key = int(np.random.SeedSequence(7, spawn_key=(3, 1, 1, 0)).generate_state(1, np.uint64)[0]) >> 1
    for row in (1, 6, 513, 2047):
        expected = 2 / math.sqrt(2048) * stream.normals_under(key, 0, row, 0, row)
        np.testing.assert_allclose(matrix[row, :row], expected, atol=1e-14)


def test_a_smaller_matrix_is_still_that_of_numpys_generator():
    matrix = rk.draw_disorder(network(0), N=2047, rng=7)["J"]
    rng = np.random.default_rng(np.random.SeedSequence(7, spawn_key=(0, 1, 2, 0)))
    np.testing.assert_allclose(matrix[0, 1:], 2 / math.sqrt(2047) * rng.standard_normal(2047)[1:], rtol=1e-14)


def test_a_large_tensor_has_its_law_and_no_two_rows_alike():
    entries = rk.draw_disorder(rk.Dynamics({sigma: -rk.grad(K(sigma), sigma)}), N=300, rng=0)["K"]
    assert entries.shape == (math.comb(300, 3),)
    assert entries.all()
    assert abs(entries.var() / (3 / 300**2) - 1) < 4 * math.sqrt(2 / len(entries))
    assert abs(np.corrcoef(entries[2**16 :], entries[: -(2**16)])[0, 1]) < 4 / math.sqrt(len(entries))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-14), ("float32", 2e-6)])
def test_the_device_draws_what_the_host_does(dtype, tolerance, cupy, all_is_large):
    models = [*map(network, SYMMETRIES), rk.Dynamics({sigma: -rk.grad(K(sigma), sigma)})]
    for symbol in map(matrix_of, models):
        arguments = [symbol], {}, {rk.N: 37}, 5, 2, False
        found = disorder.draw(*arguments, {symbol: np.dtype(dtype)})[symbol]
        assert (type(found), found.dtype) == (cupy.ndarray, dtype)
        np.testing.assert_allclose(on_host(found), disorder.draw(*arguments)[symbol], atol=tolerance, rtol=0)


@pytest.mark.gpu
def test_so_it_does_beyond_two_to_the_31_entries(gpu):
    """The last row of the matrix starts past what 32 bits count."""
    symbol, size = matrix_of(network("antisymmetric")), 46_500
    found = disorder.draw([symbol], {}, {rk.N: size}, 7, 0, False, {symbol: np.dtype("float32")})[symbol]
    key = int(np.random.SeedSequence(7, spawn_key=(0, 1, 0, 0)).generate_state(1, np.uint64)[0]) >> 1
    expected = 2 / math.sqrt(size) * stream.normals_under(key, 0, size - 1, 0, size - 1)
    np.testing.assert_allclose(found[-1, :-1].get(), expected, atol=1e-7)
    np.testing.assert_array_equal(found[:, -1].get(), -found[-1].get())
    del found
    gpu.get_default_memory_pool().free_all_blocks()


RUN = {"t": [0.1], "N": 40, "rng": 4, "observe": {"s": sigma}, "method": "euler", "dt": 0.05}


@pytest.mark.slow
def test_a_seed_gives_one_sample_on_every_backend(backend, all_is_large):
    model, start = network(0.6), np.linspace(-1, 1, 40)
    found = rk.simulate(model, initial={sigma: start}, samples=2, backend=backend, **RUN)["s"].values[1, 0]
    matrix, expected = rk.draw_disorder(model, N=40, rng=4, sample=1)["J"], start
    for _ in range(2):
        expected = expected + 0.05 * (matrix @ np.tanh(expected) - expected)
    np.testing.assert_allclose(found, expected, atol=1e-13)


@pytest.mark.slow
def test_only_a_matrix_that_the_start_needs_passes_through_the_host(all_is_large, monkeypatch):
    matrix = rk.RandomMatrix("J", symmetry="symmetric")
    model = rk.Dynamics({sigma: matrix @ sigma})
    with fake_cupy.installed(monkeypatch):
        for start, is_on_device in ((eta, True), (matrix @ eta, False)):
            RawKernel.launches.clear()
            found, expected = (rk.simulate(model, initial={sigma: start}, backend=x, **RUN) for x in ("cupy", "numpy"))
            np.testing.assert_allclose(found["s"], expected["s"], atol=1e-13)
            assert any(name == "draw_rows" for name, *_ in RawKernel.launches) == is_on_device


def test_the_memory_of_the_device_decides_and_not_that_of_the_host(monkeypatch):
    with fake_cupy.installed(monkeypatch), pytest.raises(rk.TooLarge, match=r"8,000\.. GB of the GPU's memory"):
        monkeypatch.setattr(Memory, "limit", 10**9)
        rk.simulate(network(0), initial={sigma: eta}, backend="cupy", **RUN | {"N": 10**6})


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_kernels_compile(dtype):
    pytest.importorskip("nvidia.cu13", reason="NVRTC is installed on Linux only")
    log = nvrtc.compile_for_sm_90(device_source(dtype), *OPTIONS)
    assert log.count("Compiling entry function") == 2
    assert "warning" not in log
