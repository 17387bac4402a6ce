import dataclasses
import json
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk
from replicatk.results.trees import as_json, from_json
from tests import du
from tests.limits import full_disk
from tests.results.samples import KINDS, sample

FORMAT_1 = Path(__file__).parent / "format_1"
QUICK = ("solution", "no_cycle", "retrieval")


def assert_same(first, second):
    if isinstance(first, xr.Dataset):
        xr.testing.assert_identical(first, second)
    elif isinstance(first, list | tuple):
        assert type(first) is type(second)
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    elif isinstance(first, dict):
        assert first.keys() == second.keys()
        assert_same(list(first.values()), [second[name] for name in first])
    elif isinstance(first, rk.ParisiMatrix):
        assert (first.diagonal, first.values, first.breaks) == (second.diagonal, second.values, second.breaks)
    elif dataclasses.is_dataclass(first):
        assert type(first) is type(second)
        for name in {field.name for field in dataclasses.fields(first) if field.compare} - {"ansatz", "attrs"}:
            assert_same(getattr(first, name), getattr(second, name))
    elif callable(first):  # the smooth q(x), which is computed when it is needed
        assert_same(first(), second())
    else:
        assert np.shape(first) == np.shape(second)
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("kind", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in KINDS])
def test_every_result_comes_back_whole_and_opens_with_xarray(kind, tmp_path):
    result, path = sample(kind), tmp_path / "result.nc"
    rk.save(result, path)
    assert_same(result, rk.load(path))
    assert_same(result, pickle.loads(pickle.dumps(result)))
    plain = xr.load_dataset(path)
    assert plain.attrs["format_version"] == 1
    assert plain.attrs["version"] == rk.__version__
    assert kind == "no_cycle" or {"model", "declarations", "method"} <= plain.attrs.keys()
    if not isinstance(result, list):  # each has xarray's own method too
        result.to_netcdf(tmp_path / "own.nc")
        assert_same(result, rk.load(tmp_path / "own.nc"))


def test_a_loaded_solution_knows_its_model(tmp_path):
    s, xi = rk.Spins("s", values=(-1, 0.5, 1)), rk.Patterns("ξ", 2, values=(-1, 1), frozen=True)
    J, m, mu = rk.RandomMatrix("J", "symmetric", scale=0.5), rk.overlap("m/2", xi, s), xi.index()
    q = sp.Symbol("q", positive=True)
    H = rk.Hamiltonian(-(s @ J @ s) / 2 - rk.N * rk.Sum(0.3 * m[mu] * m[mu + 1], mu) - q * s.map(sp.tanh).sum())
    solution = rk.solve(rk.replicate(H).ansatz(0), T=2, n=-1, q=0.25)
    solution.to_netcdf(tmp_path / "solution.nc")
    loaded = rk.load(tmp_path / "solution.nc")
    assert_same(solution, loaded)
    assert loaded.ansatz.hamiltonian.expr == H.expr
    assert loaded[m[1]] == solution["m/2"][1]
    assert loaded.loop(3) == solution.loop(3)
    plain = xr.load_dataset(tmp_path / "solution.nc")
    assert (plain["q"], plain["q_parameter"]) == (solution.q, 0.25)
    again = [eval(line, vars(rk).copy()) for line in plain.attrs["declarations"].splitlines()]
    assert again == [J, s, xi]


@pytest.mark.parametrize(
    "hamiltonian",
    [rk.models.perceptron(), rk.models.p_spin(4, True), rk.models.hopfield(), rk.models.random_field_sk(True)],
    ids=["perceptron", "tensor", "hopfield", "field"],
)
def test_the_stored_definition_is_the_expression(hamiltonian):
    expr = hamiltonian.expr + sp.pi * sp.Float(0.1 + 0.2) * sp.erf(sp.Symbol("it's"))
    assert from_json(as_json(expr)) == expr


@pytest.mark.parametrize("tree", ['["sin", "1 + 1"]', '["sympify", 1]', '"x"', '["Symbol", "x"]', '["Integral", 1]'])
def test_a_stored_definition_is_never_evaluated_as_text(tree):
    with pytest.raises(rk.InvalidInput, match="no expression"):
        from_json(tree)


def test_a_result_that_is_saved_again_has_the_same_bytes(tmp_path):
    """A sweep knows the files that its points read by their hashes."""
    rk.save({"h": 2}, tmp_path / "first.nc")
    time.sleep(1.05)  # HDF5 can record the time, in whole seconds
    rk.save({"h": 2}, tmp_path / "second.nc")
    assert (tmp_path / "first.nc").read_bytes() == (tmp_path / "second.nc").read_bytes()


def test_any_name_is_kept(tmp_path):
    names = ["E/N", "a b", "50%2F", "\\mu", "σ'", ".", "line\nbreak "]
    observe = {name: du.m[0] * k for k, name in enumerate(names)}
    result = rk.simulate(du.model, t=[0], initial=du.initial, N=20, a=1, u=1, observe=observe, backend="numpy")
    rk.save(result, tmp_path / "na me's.nc")
    xr.testing.assert_identical(rk.load(tmp_path / "na me's.nc"), result)
    assert len(xr.load_dataset(tmp_path / "na me's.nc")) == len(result)


def test_saved_disorder_can_be_passed_again(tmp_path):
    disorder = rk.draw_disorder(du.model, N=12, rng=0, a=1)
    rk.save(disorder, tmp_path / "disorder.nc")
    run = {"t": [0, 0.1], "initial": du.initial, "u": 1, "backend": "numpy"}
    again = rk.simulate(du.model, disorder=rk.load(tmp_path / "disorder.nc"), **run)
    xr.testing.assert_equal(again, rk.simulate(du.model, disorder=disorder, **run))


def curve(*times, **attributes):
    return xr.Dataset({"y": ("t", np.square(times))}, {"t": list(times)}, attributes)


@pytest.mark.parametrize(
    "result",
    [
        [],
        [curve(1, 2, seed=1), curve(1, 2, seed=2)],
        [curve(1, 2), curve(2, 3, 4), curve(1, 2)["y"].drop_vars("t").to_dataset()],
        [curve(1, initial=""), curve(1, initial="x")],
        [[curve(1), curve(2)], [curve(3), curve(1)], [curve(3), curve(3)]],
        {0: curve(1), 0.5: curve(2), (1, "a"): [curve(2)], "0": 3, "E/N": np.eye(2), "": {"word": "a", "b": curve(5)}},
    ],
    ids=["empty", "alike", "unlike", "attributes", "nested", "dict"],
)
def test_lists_and_dicts_come_back_as_they_were(result, tmp_path):
    def unversioned(x):
        return x.drop_attrs().assign_attrs({k: v for k, v in x.attrs.items() if "version" not in k})

    rk.save(result, tmp_path / "first.nc")
    rk.save(rk.load(tmp_path / "first.nc"), tmp_path / "second.nc")
    loaded = rk.load(tmp_path / "second.nc")
    is_flat = isinstance(loaded, list) and all(isinstance(x, xr.Dataset) for x in loaded)
    assert_same(result, list(map(unversioned, loaded)) if is_flat else loaded)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kinds", [("cycles", "cycle", "no_cycle"), ("solution", "steps", "digits"), ("cold", "diagram")]
)
def test_unlike_results_share_a_file(kinds, tmp_path):
    for result in (list(map(sample, kinds)), {kind: sample(kind) for kind in kinds}):
        rk.save(result, tmp_path / "all.nc")
        assert_same(result, rk.load(tmp_path / "all.nc"))


def test_a_file_has_only_what_every_reader_of_netcdf_takes(tmp_path):
    given = {"half": np.half([0.5]), "long": np.longdouble([0.25]), "x" * 300: 1, "/x": 2, "_/x": 3}
    rk.save(given, tmp_path / "result.nc")
    assert {name: x.item() for name, x in rk.load(tmp_path / "result.nc").items()} == given
    for name, variable in xr.load_dataset(tmp_path / "result.nc").items():
        assert len(name) < 256
        assert variable.dtype.itemsize == 8


def test_a_full_disk_leaves_the_old_file(tmp_path):
    rk.save({"x": 1}, tmp_path / "result.nc")
    with pytest.raises(OSError, match="too large"), full_disk(10**6):
        rk.save({"x": np.zeros(10**6), "word": "text"}, tmp_path / "result.nc")
    assert rk.load(tmp_path / "result.nc")["x"] == 1
    assert [file.name for file in tmp_path.iterdir()] == ["result.nc"]


def test_files_that_cannot_be_read_are_named(tmp_path):
    rk.save(sample("solution"), whole := tmp_path / "whole.nc")
    (tmp_path / "cut.nc").write_bytes(whole.read_bytes()[:2000])
    (tmp_path / "text.nc").write_text("f,q\n1,2\n")
    data = sample("solution").to_dataset()
    data.assign_attrs(format_version=2).to_netcdf(tmp_path / "later.nc")
    data[["f"]].to_netcdf(tmp_path / "part.nc")
    cases = {
        "cut": "whole netCDF",
        "text": "whole netCDF",
        "later": "Upgrade",
        "part": "whole solution",
        "x": "no file",
    }
    for name, message in cases.items():
        with pytest.raises(rk.InvalidInput, match=message):
            rk.load(tmp_path / f"{name}.nc")
    with pytest.raises(rk.InvalidInput, match="not the store"):
        rk.load(tmp_path)
    with pytest.raises(rk.InvalidInput, match="folder that exists"):
        rk.save(data, tmp_path / "missing" / "result.nc")
    with pytest.raises(rk.InvalidInput, match="cannot go into a dataset"):
        rk.save(du.model, tmp_path / "model.nc")


def test_files_of_format_1_open():
    """They stay as they were written. The numbers are the references of SK at T = 1.5, n = −1, h = 0.5."""
    solution = rk.load(FORMAT_1 / "solution.nc")
    assert solution.f == pytest.approx(-1.2838289100, abs=1e-10)
    assert solution.stable
    assert solution.ansatz.hamiltonian.expr == rk.models.sherrington_kirkpatrick().expr
    stored = rk.load(FORMAT_1 / "store")
    assert stored["failed"].values.tolist() == [True, False]
    assert "nonnegative" in stored["failure"].sel(T=-1).item()
    assert stored["f"].sel(T=1.5) == pytest.approx(-1.2838289100, abs=1e-10)
    members = rk.load(FORMAT_1 / "members.nc")
    assert [[x["y"].values.tolist() for x in members[key]] for key in ("alike", 0.5)] == [[[1], [1]], [[1], [4, 9]]]
    assert members["number"] == 3
    trajectory = rk.load(FORMAT_1 / "trajectory.nc")
    assert json.loads(trajectory.attrs["parameters"]) == {"a": 2, "u": 2}
    # m = 1 − (1 + a²)t²/2 + …
    assert trajectory["m"].sel(t=0.01, pattern=0) == pytest.approx(1 - 5e-4 / 2, abs=1e-7)


def test_every_kind_of_node_in_format_1_is_read():
    s, xi = rk.Spins("s"), rk.Patterns("xi", sp.Symbol("p", positive=True, integer=True))
    m, mu, J = rk.overlap("m", xi, s), xi.index(), rk.RandomMatrix("J", "symmetric")
    sums = rk.Sum(m[mu] * m[mu + 1] * (1 - rk.delta(mu, mu + 2)), mu)
    expected = rk.RandomTensor("K", 3)(s) + s @ J @ s / 3 + 0.1 * s.map(sp.tanh).sum() + sums
    assert from_json((FORMAT_1 / "expression.json").read_text()) == expected


@pytest.mark.slow
def test_the_import_loads_nothing_heavy():
    heavy = "{'numba', 'matplotlib', 'cupy', 'hypothesis', 'dask', 'h5py', 'scipy.stats'}"
    code = f"import sys, replicatk; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.assign(q_error=("entry", [0.0, 0.0])),
        lambda data: data.assign(q=("entry", [0.1, 0.2]), q_error=("entry", [0.0, 0.0])),
        lambda data: data.assign(f="low"),
        lambda data: data.assign(f=np.nan),
        lambda data: data.assign(steps=2),
        lambda data: data.assign(steps=np.inf),
        lambda data: data.assign(replicon=-1.0),
        lambda data: data.drop_vars("energy"),
        lambda data: data.drop_vars(["magnetization", "magnetization_error"]),
        lambda data: data.assign_attrs(parameters="[1]"),
        lambda data: data.assign_attrs(parameters="{}"),
        lambda data: data.assign_attrs(definition="1"),
        lambda data: data.assign_attrs(definition="[" * 10**5),
        lambda data: data.assign_attrs(format_version="one"),
        lambda data: data.assign_attrs(escaped_names="[1]"),
    ],
)
def test_a_malformed_solution_is_refused(damage, tmp_path):
    damage(xr.load_dataset(FORMAT_1 / "solution.nc")).to_netcdf(tmp_path / "glass.nc", engine="h5netcdf")
    with pytest.raises(rk.InvalidInput, match=r"glass\.nc is not a whole"):
        rk.load(tmp_path / "glass.nc")


def test_the_dataset_of_a_solution_comes_back_as_a_dataset(tmp_path):
    rk.save(data := sample("solution").to_dataset()[["f"]], tmp_path / "f.nc")
    xr.testing.assert_identical(rk.load(tmp_path / "f.nc"), data)


def test_exporting_checks_its_path_as_saving_does(tmp_path):
    code = rk.generate(rk.models.spherical_quench().model, backend="numpy")
    for path in (tmp_path / "missing" / "rates.py", tmp_path, None):
        with pytest.raises(rk.InvalidInput, match=r"folder that exists|must be a path"):
            code.export(path)
