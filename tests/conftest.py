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


@pytest.fixture(params=["numba", "numpy", "device"])
def backend(request, monkeypatch):
    """Each CPU backend, and the CuPy backend on a stand-in that forbids what a GPU would."""
    if request.param != "device":
        yield request.param
        return
    from tests import fake_cupy

    with fake_cupy.installed(monkeypatch):
        yield "cupy"
