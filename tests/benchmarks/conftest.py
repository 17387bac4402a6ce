import os

import pytest

# XLA reads this when JAX first runs. The CPU benchmarks compare one thread with one thread.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax", reason="JAX is in the dependency group `peers`")
    jax.config.update("jax_enable_x64", True)
    return jax


@pytest.fixture
def jax_cpu(jax):
    with jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.fixture
def diffrax(jax_cpu):
    return pytest.importorskip("diffrax", reason="diffrax is in the dependency group `peers`")


@pytest.fixture
def rounds(request):
    """Of timing. With `--benchmark-disable` there are none, but each side runs once and the answers are compared."""
    return 0 if request.config.getoption("benchmark_disable") else 5


@pytest.fixture
def report(capsys):
    def show(text):
        with capsys.disabled():
            print(text, flush=True)

    return show
