"""Every call refuses a masked entry, a duration and a unit, where NumPy would read some other number."""

import datetime

import numpy as np
import pandas as pd
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk
from tests.quantities import Quantity

SK = rk.models.sherrington_kirkpatrick()
RS = rk.replicate(SK).ansatz(steps=0)
x, h, c = rk.Vector("x"), rk.Hidden("h"), sp.Symbol("c")
u = rk.RandomVector("u")
DECAY = rk.Dynamics({x: c * u - h * x, h: -h})
RUN = {"t": [0, 1], "initial": {x: u}, "c": 1, "observe": {"r": x @ x / rk.N}, "backend": "numpy"}
WARM = {"T": 2, "h": 0, "N": 2}


def rates(*arguments, **keywords):
    return rk.generate(rk.Dynamics({x: -c * rk.t * x}), backend="numpy")(*arguments, **{"c": 1} | keywords)


NUMBERS = {
    "masked": np.ma.masked,
    "under a mask": np.ma.array(2.0, mask=True),
    "nanoseconds": np.timedelta64(2, "ns"),
    "quantity": Quantity(2.0, "ms"),
}
TAKING_A_NUMBER = {
    "solve": lambda value: rk.solve(RS, T=1.5, h=value),
    "branches": lambda value: rk.branches(RS, T=1.5, h=0, n=value),
    "near": lambda value: rk.solve(RS, T=1.5, h=0, near={"q": value}),
    "steps": lambda value: rk.replicate(SK).ansatz(steps=value),
    "breaks": lambda value: rk.replicate(SK).ansatz(1, breaks=[value]),
    "evolve": lambda value: rk.evolve(DECAY, **RUN | {"c": value}),
    "time": lambda value: rk.evolve(DECAY, **RUN | {"t": value}),
    "hidden start": lambda value: rk.evolve(DECAY, **RUN | {"initial": {x: u, h: value}}),
    "dt": lambda value: rk.simulate(DECAY, **RUN, N=2, method="euler", dt=value),
    "seed": lambda value: rk.simulate(DECAY, **RUN, N=2, rng=value),
    "size": lambda value: rk.draw_disorder(SK, N=value),
    "enumerate_states": lambda value: rk.enumerate_states(SK, **WARM | {"T": value}),
    "monte_carlo": lambda value: rk.monte_carlo(SK, **WARM, duration=value),
    "generated": lambda value: rates(value, [1.0]),
    "temperature": lambda value: rk.Dynamics({x: -x}, temperature=value),
    "ParisiMatrix": lambda value: rk.ParisiMatrix(value, [0.5], n=0),
}

ARRAYS = {
    "masked": np.ma.array([0.25, 0.5], mask=[0, 1]),
    "masked in a list": [0.25, np.ma.masked],
    "nanoseconds": np.array([0, 1], "m8[ns]"),
    "dates": np.array([0, 1], "M8[ns]"),
    "among numbers": np.array([0.5, np.timedelta64(1, "ns")], dtype=object),
    "timedelta": [datetime.timedelta(0), datetime.timedelta(1)],
    "pandas": pd.to_timedelta([0, 1]),
    "xarray": xr.DataArray(np.array([0, 1], "m8[ns]")),
    "quantity": Quantity([0.25, 0.5], "ms"),
}
TAKING_AN_ARRAY = {
    "times": lambda array: rk.simulate(DECAY, **RUN | {"t": array}, N=2),
    "start": lambda array: rk.simulate(DECAY, **RUN | {"initial": {x: array}}),
    "disorder": lambda array: rk.evolve(DECAY, **RUN, disorder={u: array}),
    "parameters": lambda array: rk.evolve(DECAY, **RUN | {"c": array}),
    "rows of a matrix": lambda array: rk.enumerate_states(SK, **WARM, disorder={"J": [array, array]}),
    "spins": lambda array: rk.monte_carlo(SK, **WARM, initial={"s": array}),
    "between": lambda array: rk.transition(RS, "replicon", vary="T", between=array, h=0.1),
    "along": lambda array: rk.phase_diagram(RS, "replicon", vary="T", between=(0.2, 1), along={"h": array}),
    "table": lambda array: rk.interpolate([0, 1], array),
    "cycle": lambda array: rk.cycle(np.eye(2), t=array),
    "state": lambda array: rates(0, array),
    "state by name": lambda array: rates(0, {x: array}),
    "batch": lambda array: rates(0, [1.0], c=array),
    "values": lambda array: rk.Spins("s", values=array),
    "levels": lambda array: rk.ParisiMatrix(1, array, [0.5], n=0),
    "q(x)": lambda array: rk.ParisiMatrix(1, [0.5], n=0)(array),
}


@pytest.mark.parametrize(("calls", "values"), [(TAKING_A_NUMBER, NUMBERS), (TAKING_AN_ARRAY, ARRAYS)])
def test_each_is_refused(calls, values):
    outcomes = {}
    for name, call in calls.items():
        for kind, value in values.items():
            try:
                outcomes[name, kind] = call(value)
            except rk.InvalidInput as error:
                if not any(word in str(error) for word in ("is masked", "dates or durations", "has the unit")):
                    outcomes[name, kind] = error
    assert outcomes == {}


def test_a_mask_that_hides_nothing_and_a_pure_number_pass():
    right = rk.evolve(DECAY, **RUN)["r"]
    for times in (np.ma.array([0, 1], mask=False), Quantity([0, 1], "")):
        xr.testing.assert_equal(rk.evolve(DECAY, **RUN | {"t": times})["r"], right)


def test_large_integers_are_neither_rounded_nor_a_crash():
    first, second = (rk.draw_disorder(DECAY, N=3, rng=0, sample=2**53 + k)["u"] for k in range(2))
    assert not np.array_equal(first, second)
    for options in ({"c": 10**400}, {"c": sp.Integer(10) ** 400}, {"t": [0, 10**400]}):
        with pytest.raises(rk.InvalidInput):
            rk.evolve(DECAY, **RUN | options)


@pytest.mark.parametrize(
    ("listed", "advice"),
    [
        (lambda J: np.triu(J, 1), "M + M.T."),
        (lambda J: np.tril(J, -1)[[2, 0, 1]][:, [2, 0, 1]], "M + M.T."),
        (np.triu, "M + M.T - np.diag(np.diag(M))."),
        (lambda J: J + np.eye(3, k=1), "(M + M.T) / 2"),
    ],
)
def test_the_advice_for_an_asymmetric_matrix_keeps_the_couplings(listed, advice):
    with pytest.raises(rk.InvalidInput) as refusal:
        rk.enumerate_states(SK, T=1, h=0, disorder={"J": listed(np.ones((3, 3)))})
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "hint"), [("beta", "T = 1/beta"), ("β", "T = 1/β"), ("temperature", "`T=`"), ("seed", "`rng=`")]
)
def test_a_name_that_users_try_gets_a_hint(name, hint):
    for call in (
        lambda **given: rk.solve(SK, h=0, **given),
        lambda **given: rk.enumerate_states(SK, N=4, h=0, **given),
        lambda **given: rk.monte_carlo(SK, N=4, h=0, params=given),
        lambda **given: rk.simulate(DECAY, **RUN, N=2, **given),
    ):
        with pytest.raises(rk.InvalidInput, match=hint):
            call(**{name: 2})
