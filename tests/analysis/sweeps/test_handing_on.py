"""State that a function reaches through other code: an installed package, or a helper that sets it."""

import sys

import pytest

import replicatk as rk
from tests.analysis.sweeps.programs import started

pytestmark = pytest.mark.slow


def test_a_number_that_the_script_sets_in_an_installed_package(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "installed_model.py").write_text("h = 0\ndef field(x): return h * x\n")
    monkeypatch.syspath_prepend(folder)
    import installed_model

    try:
        installed_model.h = 2
        assert rk.sweep(lambda x: installed_model.field(x), {"x": [1, 2]})["value"].values.tolist() == [2, 4]
    finally:
        del sys.modules["installed_model"]


def test_a_total_that_a_helper_keeps_is_refused(tmp_path):
    program = """
        total = 1
        def put(value):
            global total
            total = value
        def f(x):
            put(total + x)
            return total
    """
    with started(program, tmp_path) as script, pytest.raises(rk.InvalidInput, match="changes `total`"):
        rk.sweep(script.f, script.grid, workers=2)
