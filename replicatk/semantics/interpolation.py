"""`rk.interpolate`: a user's table, checked and made a function of time."""

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from replicatk.errors import InvalidInput
from replicatk.language.symbols import t
from replicatk.language.tables import tabulated
from replicatk.runtime.memory import require_memory
from replicatk.semantics.arrays import as_array


def interpolate(times: ArrayLike, values: ArrayLike) -> sp.Expr:
    """A function of time from a table, such as a recorded stimulus or a schedule.

    It is linear between the times. Before the first and after the last it keeps the value that it has there, as
    `numpy.interp` does. The table is copied, and reaches generated code as data, so another table compiles nothing.

    Parameters
    ----------
    times : array
        Two or more increasing times.
    values : array
        The value at each of them.

    Returns
    -------
    sympy.Expr
        An expression in `rk.t`. `.subs(rk.t, x)` gives the same function of any other scalar.

    Examples
    --------
    >>> ramp = interpolate([0, 2, 3], [0, 1, 0.5])
    >>> [ramp.subs(t, time) for time in (-1, 1, sp.Rational(5, 2), 10)]
    [0, 1/2, 3/4, 1/2]
    """
    knots, heights = _column(times, "`times`"), _column(values, "`values`")
    if len(knots) != len(heights) or len(knots) < 2:
        raise InvalidInput(
            f"`rk.interpolate` needs one value for each of two or more times, but got {len(knots)} times and "
            f"{len(heights)} values."
        )
    require_memory(10 * len(knots), "making this table", "Use fewer rows.")
    _check_increasing(knots)
    with np.errstate(all="ignore"):
        slopes = np.diff(heights) / np.diff(knots)
    if not np.isfinite(slopes).all():
        row = np.isfinite(slopes).argmin()
        raise InvalidInput(f"the slope between rows {row} and {row + 1} of the table overflows. Rescale the table.")
    # One more row stands for all that comes before the first time.
    columns = [np.pad(knots, (1, 0), "edge"), np.pad(heights, (1, 0), "edge"), np.pad(slopes, 1)]
    return tabulated(np.column_stack(columns), t)


def _column(data: ArrayLike, name: str) -> np.ndarray:
    role = f"{name} of `rk.interpolate`"
    column = as_array(data, role)
    if column.ndim == 2 and 1 in column.shape:
        return column.ravel()
    if column.ndim != 1:
        raise InvalidInput(f"{role} must be one column, but has the shape {column.shape}. Interpolate each on its own.")
    return column


def _check_increasing(times: np.ndarray) -> None:
    is_rising = times[1:] > times[:-1]
    if is_rising.all():
        return
    row = int(is_rising.argmin())
    before, after = float(times[row]), float(times[row + 1])
    if before == after:
        raise InvalidInput(
            f"rows {row} and {row + 1} of the table both have the time {before}, so the value there is ambiguous. "
            "Drop one of them. For a jump, move one a little, or add a `sympy.Heaviside`."
        )
    raise InvalidInput(
        f"the times of the table must increase, but row {row} has {before} and row {row + 1} has {after}. Sort the "
        "table by time, and check that the times are the first argument."
    )
