"""How the work is laid out on a GPU: the grid of a launch, the memory of a batch, and the choice among devices."""

import runpy

import numpy as np
import pytest

import replicatk as rk
from replicatk.codegen.printers.cuda.launch import LONGEST, MOST_TEAMS, THREADS, check_lengths, fastest_grid, grids
from replicatk.runtime.device import free_device_memory
from replicatk.simulation import samples
from tests import du
from tests.codegen.printers import test_cuda
from tests.codegen.printers.test_cuda import assert_same, simulated
from tests.fake_cupy import CUDADriverError, Memory, on_host
from tests.host_shim import RawKernel

shim = test_cuda.shim  # its fixture
PROCESSORS = 132


def on_an_h100(threads, registers=128):
    """A multiprocessor has 65,536 registers, and holds at most 2048 threads and 32 blocks."""
    return PROCESSORS * min(32, 2048 // threads, 65536 // registers // threads)


def chosen(count, numbers, resident=on_an_h100):
    return fastest_grid(count, numbers, PROCESSORS, resident)


class TestGrids:
    @pytest.mark.parametrize("count", [1, 2, 7, 131, 133, 265, 1000, 4096, 10**7])
    def test_each_holds_whole_teams_and_those_that_wait_for_one_another_fit_at_once(self, count):
        for grid in grids(count, PROCESSORS, on_an_h100):
            teams, rest = divmod(grid.blocks * grid.threads, grid.team)
            assert not rest
            assert 1 <= teams <= min(count + 3, MOST_TEAMS)
            assert grid.threads <= THREADS
            assert grid.team == 32 or grid.team % grid.threads == 0
            assert grid.blocks <= on_an_h100(grid.threads) or not grid.is_cooperative

    @pytest.mark.parametrize("size", [500, 900, 3000])
    def test_eight_dense_samples_run_side_by_side_on_most_of_the_device(self, size):
        grid = chosen(8, size**2)
        assert grid.blocks * grid.threads == 8 * grid.team
        assert grid.blocks >= PROCESSORS

    def test_one_large_system_takes_all_of_it(self):
        assert chosen(1, 30_000**2) == (264, 256, 264 * 256)

    def test_a_thousand_samples_are_one_wave_with_as_many_threads_as_the_registers_allow(self):
        """These are the numbers of Du's Fig. 1."""
        assert chosen(1000, 8500) == (1000, 64, 64)
        assert chosen(1000, 8500, lambda threads: on_an_h100(threads, registers=64)) == (1000, 128, 128)

    def test_many_small_samples_share_blocks_and_a_few_spread_out(self):
        assert chosen(4096, 500) == (1024, 128, 32)
        assert chosen(100, 500) == (100, 32, 32)

    def test_a_loop_over_the_longest_array_stays_within_32_bits(self):
        """`add_terms` looks eight strides ahead, and a stride is at most the whole grid."""
        assert LONGEST + 8 * 2048 * 4 * PROCESSORS < 2**31
        with pytest.raises(MemoryError, match="limit"):
            check_lengths(5, LONGEST + 1)


def limit_memory(monkeypatch, free):
    monkeypatch.setattr(Memory, "limit", Memory.used + free)
    monkeypatch.setattr(Memory, "peak", Memory.used)
    return Memory.used


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that is tried."""
    sizes, together = [], samples.SimulatedSamples.together
    monkeypatch.setattr(
        samples.SimulatedSamples, "together", lambda *given: sizes.append(len(given[1])) or together(*given)
    )
    return sizes


class TestMemory:
    @pytest.mark.parametrize(
        "name",
        [
            "transverse_force-dense",
            "hidden_neurons-euler",
            "delayed_sequence-box",
            pytest.param("transverse_force-default", marks=pytest.mark.slow),
        ],
    )
    def test_the_estimate_of_a_sample_is_what_it_takes(self, name, shim, monkeypatch):
        estimates, in_batches = [], samples.in_batches
        monkeypatch.setattr(samples, "in_batches", lambda *given: estimates.append(given[3]) or in_batches(*given))
        before = limit_memory(monkeypatch, 10**9)
        simulated(name, "cupy", N=300, samples=4, t=[1 if "delayed" in name else 0.01])
        assert 0.7 < (Memory.peak - before) / (4 * estimates[0]) < 1.1

    def test_batches_are_sized_before_they_are_tried(self, shim, batches, monkeypatch):
        expected = simulated("transverse_force-dense", "numpy", samples=9)
        limit_memory(monkeypatch, 500_000)  # a sample takes about 85 kB
        assert_same(simulated("transverse_force-dense", "cupy", samples=9), expected)
        assert batches == [3, 3, 3]

    def test_a_finished_batch_leaves_nothing_on_the_device(self, shim, monkeypatch):
        used, together = [], samples.SimulatedSamples.together
        monkeypatch.setattr(
            samples.SimulatedSamples, "together", lambda *given: used.append(Memory.used) or together(*given)
        )
        limit_memory(monkeypatch, 500_000)
        simulated("transverse_force-dense", "cupy", samples=9)
        assert used[1] == used[2]

    def test_what_cannot_fit_is_refused_before_anything_is_allocated(self, shim, monkeypatch):
        disorder = rk.draw_disorder(du.model, N=500, rng=0, a=2)
        before = limit_memory(monkeypatch, 10**6)
        with pytest.raises(rk.TooLarge, match="needs 2 MB of the GPU's memory, which has 1 MB free"):
            simulated("transverse_force-dense", "cupy", N=500)
        with pytest.raises(rk.TooLarge, match="needs 2 MB of the GPU's memory"):
            rk.simulate(du.model, t=[1], initial=du.initial, disorder=disorder, u=2, backend="cupy")
        with pytest.raises(rk.TooLarge, match="needs 2 MB of the GPU's memory"):
            rk.generate(du.model, "cupy").bind(disorder=disorder, u=2)
        assert Memory.peak == before

    def test_the_stacks_of_the_threads_and_the_limit_of_the_pool_count(self, shim, monkeypatch):
        limit_memory(monkeypatch, 10**9)
        pool = shim.get_default_memory_pool()
        monkeypatch.setattr(shim, "get_default_memory_pool", lambda: pool)
        monkeypatch.setitem(shim.cuda.Device.attributes, "MaxThreadsPerMultiProcessor", 1000)
        pool.free_bytes = lambda: 70
        assert free_device_memory() == 10**9 + 70 - 2 * 1000 * 2048
        pool.get_limit = lambda: Memory.used + 5000
        assert free_device_memory() == 5000

    def test_a_launch_that_finds_no_memory_halves_the_batch(self, shim, batches, monkeypatch):
        launch, most, status = RawKernel.__call__, [2], [2]

        def failing(kernel, grid, block, arguments):
            if arguments[0] > most[0]:
                raise CUDADriverError(status[0])
            launch(kernel, grid, block, arguments)

        monkeypatch.setattr(RawKernel, "__call__", failing)
        assert_same(*(simulated("transverse_force-dense", backend, samples=5) for backend in ("cupy", "numpy")))
        assert batches == [5, 2, 2, 1]
        most[0] = 0
        with pytest.raises(rk.TooLarge, match="GPU's memory"):
            simulated("transverse_force-dense", "cupy")
        with pytest.raises(rk.TooLarge, match="GPU's memory"):
            rk.generate(du.model, "cupy")(0, np.ones(9), disorder=rk.draw_disorder(du.model, N=9, rng=0, a=2), u=2)
        status[0] = 700  # an illegal address, which no smaller batch would mend
        with pytest.raises(CUDADriverError):
            simulated("transverse_force-dense", "cupy")

    @pytest.mark.slow
    @pytest.mark.parametrize("dtype", ["float64", "float32"])
    def test_advance_shares_the_disorder_of_bind(self, dtype, shim, monkeypatch):
        disorder = rk.draw_disorder(du.model, N=600, rng=0, a=2)
        before = limit_memory(monkeypatch, 10**9)
        f = rk.generate(du.model, "cupy", dtype).bind(disorder=disorder, u=[1, 2])
        f.advance(disorder["xi"][0], t=1e-6, dt=1e-6)
        assert 1 < (Memory.peak - before) / (600**2 * np.dtype(dtype).itemsize) < 1.3

    @pytest.mark.gpu
    def test_a_real_device_refuses_too(self, gpu, batches, monkeypatch):
        pool = gpu.cuda.MemoryPool()
        pool.set_limit(size=10**7)
        monkeypatch.setattr(gpu, "get_default_memory_pool", lambda: pool)
        with gpu.cuda.using_allocator(pool.malloc):
            with pytest.raises(rk.TooLarge, match="GPU's memory"):
                simulated("transverse_force-dense", "cupy", N=2000)
            assert_same(*(simulated("transverse_force-dense", x, N=500, samples=9) for x in ("cupy", "numpy")), 1e-10)
        assert batches == [3, 3, 3]


class TestSeveralDevices:
    def test_a_bound_function_stays_on_its_device(self, shim):
        disorder = rk.draw_disorder(du.model, N=20, rng=0, a=2)
        y, expected = disorder["xi"][0], rk.generate(du.model, "numpy").bind(disorder=disorder, u=2)
        with shim.cuda.Device(1):
            f = rk.generate(du.model, "cupy").bind(disorder=disorder, u=2)
        rates = f(0, shim.asarray(y))
        assert (rates.device.id, shim.cuda.Device().id) == (1, 0)
        np.testing.assert_allclose(on_host(rates), expected(0, y), atol=1e-12)

    def test_an_exported_module_refuses_an_array_of_another_device(self, shim, tmp_path):
        model = rk.Dynamics({du.sigma: -du.sigma})
        module = runpy.run_path(str(rk.generate(model, "cupy").export(tmp_path / "exported.py")))
        with shim.cuda.Device(1):
            data, y, q, out = module["setup"](shim, None, 5, 5), shim.ones(5), shim.zeros(0), shim.zeros(5)
        module["rates"](0, y, q, out, *data)
        np.testing.assert_array_equal(on_host(out), -np.ones(5))
        with pytest.raises(ValueError, match="`y` is on GPU 0, but `setup` was called on GPU 1"):
            module["rates"](0, shim.ones(5), q, out, *data)
        with pytest.raises(ValueError, match="`scratch` is on GPU 0"):
            module["rates"](0, y, q, out, *module["together"]([data, module["setup"](shim, None, 5, 5)]))
