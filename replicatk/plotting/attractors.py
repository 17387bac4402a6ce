"""Cycles and bifurcation diagrams."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from replicatk.plotting.labels import label
from replicatk.plotting.phases import new_axes

_CURVES: dict[str, dict[str, Any]] = {
    "stable": {"color": "black", "linestyle": "-"},
    "unstable": {"color": "gray", "linestyle": "--", "linewidth": 1},
    "cycle": {"color": "C2", "linestyle": "-", "linewidth": 2},
}
_MARKERS = {"fold": ("o", "C0"), "hopf": ("s", "C3"), "continuous": ("D", "C1"), "flip": ("^", "C4")}
# With more members than this, a legend would hide the curves.
_MOST_NAMED = 10


def plot_lap(times: np.ndarray, values: np.ndarray, name: str, is_map: bool, ax: Any = None, **style: Any) -> Any:
    """`values` has a row for each time."""
    ax, members = new_axes(ax), list(np.ndindex(values.shape[1:]))
    for member in members:
        own = {"label": label(f"{name}{list(member)}" if member else name), "marker": "o" if is_map else ""}
        ax.plot(times, values[:, *member], **own | style)
    ax.set(xlabel="$t$", ylabel=label(name))
    if 1 < len(members) <= _MOST_NAMED:
        ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_branches(
    curves: Sequence[tuple[str, np.ndarray]], labels: tuple[str, str], ax: Any = None, **style: Any
) -> Any:
    """Each curve has a kind and rows (x, y). A bifurcation has one row."""
    ax, named = new_axes(ax), set()
    for kind, rows in curves:
        marker, colour = _MARKERS.get(kind, ("*", "C2"))
        own = _CURVES.get(kind, {"marker": marker, "color": colour, "linestyle": "", "markersize": 5, "zorder": 3})
        ax.plot(*rows.T, **own | {"label": None if kind in named else kind} | style)
        named.add(kind)
    ax.set(xlabel=label(labels[0]), ylabel=label(labels[1]))
    if named:
        ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
