from typing import NamedTuple

import numpy as np
import pytest
import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput
from replicatk.results.conversion import as_dataset
from replicatk.results.gathering import gathered, scattered

GRID = {"a": np.array([1, 2])}


def curve(times, **attributes):
    return xr.Dataset({"y": ("t", np.square(times))}, {"t": times}, attributes)


def test_equal_shapes_give_what_xarray_gives():
    rng = np.random.default_rng(0)
    points = [xr.Dataset({"y": (("t", "k"), rng.integers(9, size=(3, 2)))}, {"t": [3, 1, 2]}) for _ in range(6)]
    found = gathered(points, {"a": np.array([1, 2]), "b": np.array(["x", "y", "z"])})
    expected = xr.combine_nested([points[:3], points[3:]], ["a", "b"]).assign_coords(a=[1, 2], b=["x", "y", "z"])
    xr.testing.assert_equal(found, expected.transpose("a", "b", "t", "k"))
    assert found["y"].dtype == points[0]["y"].dtype


def test_values_stay_with_their_labels():
    found = gathered([curve([2.0, 0.0]), curve([1.0, 2.0])], GRID)
    np.testing.assert_array_equal(found["t"], [0, 1, 2])
    np.testing.assert_array_equal(found["y"], [[0, np.nan, 4], [np.nan, 1, 4]])


def test_labels_that_share_nothing_take_no_more_room():
    found = gathered([curve([k + 0.1, k + 0.2]) for k in range(50)], {"a": np.arange(50)})
    assert found["y"].shape == (50, 2)
    np.testing.assert_array_equal(found["y"], found["t"] ** 2)


def test_a_number_is_the_first_entry_of_a_list():
    points = [xr.Dataset({"q": 0.5}), xr.Dataset({"q": ("level", [0.1, 0.7])})]
    np.testing.assert_array_equal(gathered(points, GRID)["q"], [[0.5, np.nan], [0.1, 0.7]])


def test_axes_in_another_order_are_matched():
    first = xr.Dataset({"y": (("i", "j"), np.arange(4).reshape(2, 2))})
    found = gathered([first, first.transpose()], GRID)
    np.testing.assert_array_equal(found["y"][0], found["y"][1])


def test_attributes_that_differ_become_variables_and_come_back():
    points = [curve([0.0], model="H", seed=2**62 + k, a=k + 1, y="text" * k) for k in range(2)]
    found = gathered([*points, None], {"a": np.array([1, 2, 3])})
    assert found.attrs["model"] == "H"
    assert [int(seed) for seed in found["seed"].values[:2]] == [2**62, 2**62 + 1]
    assert list(scattered(gathered(points, GRID), ["a"]))[1].attrs == points[1].attrs


def test_a_name_of_the_grid_hides_no_result():
    found = gathered([curve([0.0, 3.0]).assign(a=7), curve([0.0, 3.0]).assign(a=2)], GRID | {"t": np.array([5])})
    assert found["y"].dims == ("a", "t", "t_result")
    assert found["a_result"].values.tolist() == [[7], [2]]


def test_parts_that_share_an_axis_at_one_point_only_keep_their_labels():
    points = [
        as_dataset({"one": curve([1.0, 2.0]).assign(z=0), "two": curve(t).assign(z=0)})
        for t in ([1.0, 2.0], [2.0, 3.0])
    ]
    found = gathered(points, GRID)
    assert found["two.y"].dims == ("a", "two.t")
    np.testing.assert_array_equal(found["two.t"], [1, 2, 3])
    np.testing.assert_array_equal(found["two.y"], [[1, 4, np.nan], [np.nan, 4, 9]])


def test_a_point_without_a_result_does_not_make_the_attributes_differ():
    assert gathered([curve([0.0], model="H"), as_dataset([])], GRID).attrs["model"] == "H"


def test_a_point_gets_its_own_names_back():
    point = curve([0.0, 3.0]).assign(a=7)
    (found,) = scattered(gathered([point], {"a": np.array([1]), "t": np.array([5])}), ["a", "t"])
    xr.testing.assert_identical(found, point)


@pytest.mark.parametrize("value", [{"": 1}, {"a.b": 1, "a": {"b": 2, "c": 3}}])
def test_no_entry_of_a_dict_hides_another(value):
    with pytest.raises(InvalidInput, match="Rename"):
        as_dataset(value)


class Pair(NamedTuple):
    mean: float
    spread: list


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (sp.Rational(1, 4), {"value": 0.25}),
        (np.float32(0.5), {"value": 0.5}),
        (1j, {"value": 1j}),
        ((1, 2.5), {"value": [1, 2.5]}),
        ((1, "one"), {"value_0": 1, "value_1": "one"}),
        (Pair(1.0, [2, 3]), {"mean": 1, "spread": [2, 3]}),
        ({"x": {"y": 1, "z": True}, "none": None}, {"x.y": 1, "x.z": True}),
        ({"last": curve([1.0, 2.0])["y"][-1], "all": curve([3.0])}, {"last": 4, "all.y": [9]}),
        (curve([2.0])["y"], {"y": [4]}),
        (curve([2.0]).assign(word=("t", ["a"])).to_dataframe(), {"y": [4], "word": ["a"]}),
    ],
)
def test_what_functions_return(value, expected):
    assert {name: x.values.tolist() for name, x in as_dataset(value).items()} == expected


def sums(step, count):
    return np.cumsum([0, *[step] * count])


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        (np.linspace(0, 0.7, 8), np.linspace(0, 1, 11), 11),
        (np.linspace(-0.7, 0.7, 15), np.arange(-1, 1.05, 0.1), 21),
        (np.linspace(0, 1000, 10001), sums(0.1, 10000), 10001),
        (np.linspace(0, 1, 11), np.linspace(0, 1, 11, dtype=np.float32), 11),
        (np.arange(4), sums(0.1, 30), 31),
        (np.linspace(1, 0, 11), sums(0.1, 10), 11),
        (np.geomspace(1e-30, 1, 31), 10.0 ** np.arange(-30, 1), 31),
        ([0.3], [0.1 + 0.2], 1),
        # These differ by more than rounding, or stand side by side in one point.
        ([1e-20, 1e-10, 1], [2e-20, 1e-10, 1], 4),
        ([1, 1 + 1e-13], [1, 1 + 2e-13], 3),
        (1.7e9 + np.arange(9) / 1000, 1.7e9 + np.arange(9) / 1000 + 1e-4, 18),
        ([0.3, 0.1 + 0.2], [0.3, 1], 3),
        ([2**60, 2**60 + 1], [2.0**60, 0.5], 3),
    ],
)
def test_labels_that_differ_only_by_rounding_are_joined(first, second, count):
    points = [xr.Dataset({"y": ("t", np.arange(len(t)))}, {"t": t}) for t in (first, second)]
    found = gathered(points, GRID)
    assert found["t"].shape == (count,)
    for row, times in zip(found["y"], (first, second), strict=True):
        row = row.dropna("t")
        assert sorted(row.values) == list(range(len(times)))
        np.testing.assert_allclose(row["t"].astype(float), np.float64(times)[row.values.astype(int)], 1e-7, 1e-14)


def test_a_joined_label_is_the_one_that_a_user_would_type():
    for times in ([0.1 + 0.2, 0.3], [0.3, 0.1 + 0.2]):
        assert gathered([curve([t]) for t in times], GRID)["t"].values.tolist() == [0.3]
