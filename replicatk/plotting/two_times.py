"""Functions of two times, with one curve for each of a few waiting times."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from replicatk.plotting.curves import LEGEND, MARKER, add_key
from replicatk.plotting.labels import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# So many waiting times, and so many simulated points on each curve, can be told apart in one panel.
_WAITS, _MARKERS = 5, 16
# Lags or times that span more than this factor are taken to be logarithmic.
_WIDE = 300
# An integrated response is drawn only if no interval can put it off by more than this share.
_DOUBT = 0.05


class Table(NamedTuple):
    """Each is (t, t0). A simulation's `mean` and `error` may be missing."""

    theory: np.ndarray
    mean: np.ndarray | None = None
    error: np.ndarray | None = None


def default_waits(times: np.ndarray) -> list[int]:
    """The rows of some waiting times that leave a third of the outputs, or at least one, after them."""
    last = max((len(times) - 1) * 2 // 3, min(len(times) - 2, _WAITS - 1), 0)
    return np.unique(np.linspace(0, last, _WAITS).round().astype(int)).tolist()


def plot_against_lag(ax: Axes, times: np.ndarray, name: str, table: Table, waits: list[int]) -> None:
    for colour, wait in enumerate(waits):
        lags = times[wait:] - times[wait]
        curve = Table(table.theory[wait:, wait], *(None if x is None else x[wait:, wait] for x in table[1:]))
        _draw(ax, lags, lags, curve, f"C{colour}", f"$t_0 = {times[wait]:.5g}$")
    steps = np.diff(times)
    if len(steps) and steps.max() > 10 * steps.min() and times[-1] > _WIDE * steps.min():
        ax.set_xscale("log")
    ax.set(xlabel="$t - t_0$", ylabel=f"{label(name)}$(t, t_0)$")


def integrated(times: np.ndarray, response: np.ndarray, is_discrete: bool) -> np.ndarray:
    """χ(t, t0), the response at t to a field that is switched on at t0, summed over the output times."""
    pieces = np.diff(times) * (response[:, :-1] if is_discrete else (response[:, 1:] + response[:, :-1]) / 2)
    pieces = np.tril(pieces, -1)  # only the intervals before t
    return np.pad(np.cumsum(pieces[:, ::-1], axis=1)[:, ::-1], [(0, 0), (0, 1)])


def plot_against_correlation(ax: Axes, times: np.ndarray, C: Table, R: Table, is_discrete: bool) -> None:
    """At fixed t, so that the slope is −1/T where the fluctuation-dissipation theorem holds."""
    theory = integrated(times, R.theory, is_discrete)
    mean = None if R.mean is None else integrated(times, R.mean, is_discrete)
    # The trapezoid of an interval may be off by half of what R changes in it.
    doubts = np.tril(np.diff(times) * np.abs(np.diff(R.theory)) / 2, -1).max(axis=1, initial=0)
    rows = np.flatnonzero((is_discrete | (doubts <= _DOUBT * np.abs(theory).max(axis=1))) & (times > times[0]))
    if not rows.size:
        ax.text(0.5, 0.5, "The output times\ndo not resolve R.", ha="center", va="center", transform=ax.transAxes)
    for colour, row in enumerate(np.unique([part[-1] for part in np.array_split(rows, 3) if part.size])):
        past = (row, slice(row + 1))
        curve, simulated = Table(theory[past], None if mean is None else mean[past]), C.mean
        _draw(
            ax,
            C.theory[past],
            None if simulated is None else simulated[past],
            curve,
            f"C{colour}",
            f"$t = {times[row]:.5g}$",
        )
    ax.set(xlabel="$C(t, t_0)$", ylabel=r"$\chi(t, t_0)$")


def _draw(ax: Axes, x: np.ndarray, x_simulated: np.ndarray | None, curve: Table, colour: str, name: str) -> None:
    ax.plot(x, curve.theory, color=colour, linewidth=1.2, label=name)
    if curve.mean is not None and x_simulated is not None:
        shown = slice(None, None, max(1, len(x) // _MARKERS))
        errors = curve.error[shown] if curve.error is not None and np.isfinite(curve.error).any() else None
        ax.errorbar(x_simulated[shown], curve.mean[shown], errors, color=colour, linestyle="", elinewidth=0.8, **MARKER)
    ax.tick_params(direction="in", top=True, right=True)


def plot_two_times(
    times: np.ndarray,
    tables: Mapping[str, Table],
    conjugate: tuple[str, str] | None,
    waits: list[int],
    is_discrete: bool,
    source: str | None,
    axes: np.ndarray | None,
    legend: bool,
) -> np.ndarray:
    """A panel for each table, and one more for a `conjugate` correlation and response. Returns the axes."""
    import matplotlib.pyplot as plt

    count = len(tables) + (conjugate is not None)
    if axes is None:
        axes = plt.subplots(1, count, squeeze=False, figsize=(3.9 * count, 3.3), layout="constrained")[1][0]
    for ax, (name, table) in zip(axes, tables.items(), strict=False):
        plot_against_lag(ax, times, name, table, waits)
    if conjugate and len(axes) > len(tables):
        plot_against_correlation(axes[len(tables)], times, tables[conjugate[0]], tables[conjugate[1]], is_discrete)
    if legend:
        for ax in axes[:count]:
            if ax.get_legend_handles_labels()[0]:
                ax.legend(**LEGEND)
        if source:
            add_key(axes[0], source)
    return axes
