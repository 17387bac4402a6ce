import contextlib
import gc
import os
import shutil
import time
from pathlib import Path

import hypothesis
import matplotlib as mpl
import pytest
from threadpoolctl import threadpool_limits

mpl.use("Agg")
# Shrinking a whole model takes minutes, and the drawn ones are small already.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# Tests neither read nor fill the user's cache. All their processes and runs share one of their own, so the integrator
# is compiled once. An entry is named by its source, so none is ever stale, and old ones only take up room.
CACHE = Path(__file__).parents[1] / ".test_cache"
os.environ["REPLICATK_CACHE"] = str(CACHE)
_KEPT_SECONDS = 2 * 24 * 3600


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        for entry in CACHE.glob("*"):
            if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(entry, ignore_errors=True)


def pytest_collection_finish():
    """All that is loaded by now stays. Searching it for cycles again and again would take a tenth of the time."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The tests run side by side, and BLAS threads that wait for a busy core are very slow."""
    with threadpool_limits(1, "blas"):
        yield


GPU = pytest.param("gpu", marks=pytest.mark.gpu)


def _real_cupy():
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    if not cupy.is_available():
        pytest.skip("there is no GPU")
    return cupy


def _cupy(kind, monkeypatch):
    from tests import fake_cupy

    return contextlib.nullcontext(_real_cupy()) if kind == "gpu" else fake_cupy.installed(monkeypatch)


@pytest.fixture
def gpu():
    return _real_cupy()


@pytest.fixture(params=["device", GPU])
def cupy(request, monkeypatch):
    """A stand-in that forbids what a GPU would and runs kernels under the host shim; and CuPy itself."""
    with _cupy(request.param, monkeypatch) as module:
        yield module


@pytest.fixture(params=["numba", "numpy", "device", GPU])
def backend(request, monkeypatch):
    """The name of each backend, with CuPy as in the fixture `cupy`."""
    if request.param in ("numba", "numpy"):
        yield request.param
        return
    with _cupy(request.param, monkeypatch):
        yield "cupy"
