"""No value changes on its way into a dataset, into a file or back."""

import datetime
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk
from replicatk.results.conversion import as_dataset
from replicatk.results.gathering import gathered
from tests.quantities import Quantity

nan = np.nan
ROW = np.ma.masked_equal([1.0, 0.0, 3.0], 0)
with mpmath.workdps(50):
    THIRD = mpmath.mpf(1) / 3


@pytest.fixture
def reloaded(tmp_path):
    def saved_and_loaded(value):
        rk.save(value, tmp_path / "result.nc")
        return rk.load(tmp_path / "result.nc")

    return saved_and_loaded


def stacked(*values):
    """As a sweep gathers what its points return. None is a point that failed."""
    points = [None if value is None else as_dataset(value) for value in values]
    return gathered(points, {"a": np.arange(len(values))})


def assert_entries(array, expected):
    """Python compares its integers and floats exactly, where NumPy would round first."""
    found = list(array.flat) if array.dtype.kind in "mM" else array.ravel().tolist()
    assert len(found) == len(expected)
    for entry, right in zip(found, expected, strict=True):
        assert entry == right or (entry != entry and right != right)
        assert isinstance(entry, np.timedelta64) == isinstance(right, np.timedelta64)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (ROW, [1, nan, 3]),
        ([ROW, ROW], [1, nan, 3] * 2),
        ([[list(ROW)], [ROW]], [1, nan, 3] * 2),
        (np.ma.masked, [nan]),
        (np.ma.array([1j, 2], mask=[0, 1]), [1j, nan]),
        (np.ma.array(["a", "b"], mask=[0, 1]), ["a", ""]),
        (np.ma.array([2**60 + 1, 0], mask=[0, 1]), [2**60 + 1, nan]),
        (np.ma.array([1, 2], "m8[ns]", mask=[0, 1]), [np.timedelta64(1, "ns"), np.timedelta64("NaT", "ns")]),
        (2**70 + 1, [2**70 + 1]),
        pytest.param(
            -(3**10_000),
            [-(3**10_000)],
            id="4772 digits",
            marks=pytest.mark.skipif(
                int(pd.__version__.split(".")[0]) < 3,
                reason="pandas 2 raises for an integer beyond the range of a double",
            ),
        ),
        (sp.factorial(23), [25852016738884976640000]),
        ([2**63 + 1, -1], [2**63 + 1, -1]),
        ([2**60 + 1, 0.5], [2**60 + 1, 0.5]),
        ([np.uint64(2**63 + 1), np.int64(3)], [2**63 + 1, 3]),
        ([1, "1"], [1, "1"]),
        ([np.timedelta64(2, "ns"), 2], [np.timedelta64(2, "ns"), 2]),
        (np.array(["3000-01-01"], "M8[s]"), [np.datetime64("3000-01-01")]),
        (np.array([10**12], "m8[s]"), [np.timedelta64(10**12, "s")]),
        ([THIRD, 1], [THIRD, 1]),
        (mpmath.mpf("1e-400"), [mpmath.mpf("1e-400")]),
        (sp.pi.evalf(40), [sp.pi.evalf(40)]),
        (Decimal("0.1"), [Decimal("0.1")]),
        (np.longdouble(1) / 3, [np.longdouble(1) / 3]),
        ("a\0b\udc80", ["a\0b\udc80"]),
        (pd.Series([2**60 + 1, None], dtype="Int64"), [2**60 + 1, nan]),
    ],
)
def test_a_value_stays_as_it_is(value, expected, reloaded):
    assert_entries(as_dataset(value)["value"].values, expected)
    assert_entries(reloaded({"x": value})["x"].values, expected)


@pytest.mark.parametrize("value", [sp.Rational(1, 3), Fraction(1, 3), mpmath.mpf(0.1), sp.Float(0.1), sp.S.Zero * 1.0])
def test_other_numbers_become_plain_ones(value):
    found = as_dataset(value)["value"]
    assert (found.dtype.kind in "if", found.item()) == (True, float(value))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**60 + 1, 2**63 + 1, 2**70 + 1], None),
        ([2**60 + 1, 2**63 + 1], None),
        ([2**60 + 1, 0.5], None),
        ([2**60 + 1, None], [2**60 + 1, nan]),
        ([1, "1", 2.5], None),
        ([np.timedelta64(5, "ns"), 5], None),
        ([np.timedelta64(1, "ns"), np.timedelta64(10**12, "s")], None),
        ([np.timedelta64(1, "s"), None], [np.timedelta64(1, "s"), np.timedelta64("NaT", "s")]),
    ],
)
def test_the_points_of_a_sweep_keep_their_values(values, expected, reloaded):
    for data in (stacked(*values), reloaded(stacked(*values))):
        assert_entries(data["value"].values, expected or values)


def test_a_store_keeps_large_integers(tmp_path):
    with ThreadPoolExecutor(1) as executor:
        result = rk.sweep(lambda N: 2**N + 1, {"N": [60, 63, 70]}, store=tmp_path, executor=executor)
    for data in (result, rk.load(tmp_path)):
        assert data["value"].values.tolist() == [2**60 + 1, 2**63 + 1, 2**70 + 1]


def test_a_unit_is_not_dropped():
    for value in (Quantity([1.0], "ms"), {"t": [Quantity(1.0, "ms")]}):
        with pytest.raises(rk.InvalidInput, match="unit `ms`"):
            as_dataset(value)


def test_keys_that_differ_only_in_type_stay_apart(reloaded):
    with pytest.raises(rk.InvalidInput, match="1 and '1'"):
        as_dataset({1: 10.0, "1": 20.0})
    keys = [1, "1", (1, (2, "2")), Fraction(1, 2), "1/2", rk.T, "T", None, "None", 2**70, np.timedelta64(1, "ns")]
    given = {key: k for k, key in enumerate(keys)}
    assert reloaded(given) == given
    data = xr.Dataset({1: 10.0, "1": 20.0, (0, 1): 30.0}, attrs={1: "a", "1": "b"})
    assert {name: x.item() for name, x in reloaded(data).items()} == {1: 10, "1": 20, (0, 1): 30}
    assert data.attrs.items() <= reloaded(data).attrs.items()


def test_a_list_of_results_may_have_gaps(reloaded):
    first, gap, time = reloaded([xr.Dataset({"y": 1}), None, np.timedelta64(3, "ns")])
    assert (first["y"], gap, repr(time)) == (1, None, repr(np.timedelta64(3, "ns")))


ACTIVE = {
    "scale_factor": 2.0,
    "add_offset": 1.0,
    "missing_value": 2.0,
    "_FillValue": 2.0,
    "valid_max": 2.0,
    "_Unsigned": "true",
    "units": "days since 2000-01-01",
    "dtype": "bool",
    "coordinates": "k",
    "CLASS": "DIMENSION_SCALE",
    "escaped_names": "x",
    "exact_type": "e",
    "result": "dict",
    "listed": "yes",
}
OTHERS = {
    "flag": True,
    "nothing": None,
    "list": [1, (2.5, "a")],
    "dict": {1: 2, "1": 3},
    "seed": 2**70,
    "complex": 1j,
    "fraction": Fraction(1, 3),
    "symbolic": rk.T**2 / 3,
    "when": datetime.datetime(2020, 1, 2, 3, 4),
    "lag": np.timedelta64(3, "ns"),
    "file": Path("a/b"),
    "bytes": b"\0\xff",
    "text": "a\0b",
    "E/N": "",
    "": 1,
}


@pytest.mark.parametrize("attributes", [ACTIVE, {"units": "seconds"}, {"units": "m"}, OTHERS])
def test_attributes_come_back_and_change_no_number(attributes, reloaded, tmp_path):
    variables = {"m": ("t", [1.0, 2.0, 3.0], attributes), "k": ("t", np.int16([-1, 2, 3]), attributes)}
    data = xr.Dataset(variables, {"t": ("t", [0, 1, 2], attributes)}, attributes)
    for loaded in (reloaded({"part": data})["part"], *reloaded([data, data]), reloaded(data)):
        xr.testing.assert_equal(loaded, data)
        for part in (loaded, *loaded.variables.values()):
            assert {name: repr(part.attrs[name]) for name in attributes} == {k: repr(x) for k, x in attributes.items()}
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "result.nc"), data)


def test_arrays_and_lists_as_attributes_of_points():
    long = [np.arange(2000.0), np.where(np.arange(2000) == 1000, 0.0, np.arange(2000))]  # they print alike
    found = stacked(*(xr.Dataset({"y": 1}, attrs={"mesh": x, "same": [1, 2]}) for x in long))
    assert found.attrs["same"] == [1, 2]
    np.testing.assert_array_equal(np.stack(found["mesh"].values), long)


def test_what_xarray_packs_is_unpacked(tmp_path):
    dates = np.array(["2020-01-01", "2020-01-03"], "M8[ns]")
    data = xr.Dataset({"m": ("t", [0.25, nan]), "lag": ("t", dates - dates[0])}, {"t": dates}, {"format_version": 1})
    data.to_netcdf(tmp_path / "own.nc", encoding={"m": {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -1}})
    xr.testing.assert_identical(rk.load(tmp_path / "own.nc"), data)


def test_attributes_in_a_file_of_format_1_change_no_number():
    data = rk.load(Path(__file__).parent / "format_1" / "attributes.nc")
    for name, value in {"scale_factor": 2, "missing_value": 2, "units": "days since 2000-01-01"}.items():
        assert (data[name].values.tolist(), data[name].attrs) == ([1, 2, 3], {name: value})
    assert_entries(data["lag"].values, list(np.array([1, 2, 3], "m8[ms]")))
    assert data["when"] == np.datetime64("2020-01-02T03:04")
    assert data["flag"].values.tolist() == [True, False, True]
    assert data["E/N"].values.tolist() == ["a", "", "σ"]


@pytest.mark.skipif(os.name != "posix", reason="the modes are those of POSIX")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_saving_over_a_file_keeps_its_mode_and_the_links_to_it(mode, tmp_path):
    rk.save({"m": 1}, file := tmp_path / "m.nc")
    file.chmod(mode)
    (link := tmp_path / "latest.nc").symlink_to(file)
    rk.save({"m": 2}, link)
    assert (stat.S_IMODE(file.stat().st_mode), link.is_symlink(), rk.load(file)["m"]) == (mode, True, 2)


def test_the_users_dataset_is_left_as_it_was(tmp_path):
    data = xr.Dataset({"y": ("t", [1.0], {"f": print})}, {"t": ("t", [0], {"f": print})}, {"f": print})
    rk.save(data, tmp_path / "result.nc")
    as_dataset(data)["y"].values[0] = 2
    assert [part.attrs for part in (data, data["y"], data["t"])] == [{"f": print}] * 3
    assert data["y"] == 1
