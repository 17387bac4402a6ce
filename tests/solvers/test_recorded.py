"""The static calls of `recorded.py` give what they gave, within the errors that both runs state."""

import json

import numpy as np
import pytest

from tests.solvers import recorded

RECORDED, CALLS = json.loads(recorded.FILE.read_text()), recorded.calls()


def differences(name):
    old, new = RECORDED[name], recorded.outcome(CALLS[name])
    kept = [quantity for quantity in new.get("numbers", ()) if quantity not in ("state_f", "complexity")]
    if old["kind"] != new["kind"] or list(old.get("numbers", ())) != kept:
        return [("kind", old["kind"], new["kind"], list(old.get("numbers", ())), list(new.get("numbers", ())))]
    found = []
    for parameter, value in old.get("parameters", {}).items():
        if new["parameters"][parameter] != pytest.approx(value, abs=1e-9):
            found.append((parameter, value, new["parameters"][parameter]))
    # A transition is located to 1e-9, and at a fold the values change with the square root of that.
    located = 3e-5 if old.get("parameters") != new.get("parameters") else 0
    for quantity, (values, error) in old.get("numbers", {}).items():
        others, other_error = new["numbers"][quantity]
        if len(values) != len(others) or not np.allclose(values, others, rtol=0, atol=error + other_error + located):
            found.append((quantity, values, error, others, other_error))
    return found


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::replicatk.SearchWarning")
@pytest.mark.parametrize("model", recorded.MODELS)
def test_nothing_has_changed(model):
    names = [name for name in RECORDED if name.startswith(f"{model}, ")]
    assert len(names) >= len(recorded.SYMMETRIC)
    assert {name: found for name in names if (found := differences(name))} == {}
