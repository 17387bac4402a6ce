import contextlib
import os
import tempfile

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

# Tests neither read nor fill the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="replicatk-tests-")
os.environ["REPLICATK_CACHE"] = _cache.name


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
