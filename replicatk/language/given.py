"""What NumPy drops without a word when it turns a user's value into numbers: a mask, or a unit."""

import datetime
from collections.abc import Iterable

import numpy as np

from replicatk.errors import InvalidInput

# A list of these alone needs no look at its entries.
_PLAIN = {float, int, bool, np.float64, np.int64}


def check_bare_numbers(value: object, role: str) -> None:
    """Refuse a number, an array or nested lists with a masked entry, a date, a duration or a unit anywhere."""
    if type(value) in _PLAIN or (type(value) is np.ndarray and value.dtype.kind in "biuf"):
        return
    if np.ma.is_masked(value):
        raise InvalidInput(f"{role} is masked, or has masked entries. Fill them, or leave them out.")
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind in ("m", "M") or isinstance(value, datetime.timedelta | datetime.date):
        raise InvalidInput(
            f"{role} holds dates or durations, and the model's unit of time is not known. Give numbers, such as "
            "`(times - times[0]) / numpy.timedelta64(1, 's')`."
        )
    check_no_unit(value, role)
    entries: Iterable[object] = ()
    if kind == "O":
        entries = np.ravel(np.asarray(value))
    elif isinstance(value, list | tuple):
        entries = value
    if not set(map(type, entries)) <= _PLAIN:
        for entry in entries:
            check_bare_numbers(entry, role)


def check_no_unit(value: object, role: str) -> None:
    """The quantities of Astropy, Pint and unyt pass for arrays, so that 3 ms and 3 s would both be 3."""
    if not hasattr(value, "to") or not hasattr(value, "__array_function__"):  # each converts with `.to(unit)`
        return
    if (unit := str(getattr(value, "units", getattr(value, "unit", "")))) not in ("", "dimensionless"):
        raise InvalidInput(f"{role} has the unit `{unit}`, which would be lost. Divide it by the unit that you mean.")
