"""Cycles and bifurcation diagrams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from replicatk.plotting.axes import Options, new_axes
from replicatk.plotting.curves import add_key_to_colours, distinct_colours
from replicatk.plotting.labels import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVES: dict[str, Options] = {
    "stable": {"color": "black", "linestyle": "-"},
    "unstable": {"color": "gray", "linestyle": "--", "linewidth": 1},
    "cycle": {"color": "C2", "linestyle": "-", "linewidth": 2},
}
_MARKERS = {"fold": ("o", "C0"), "hopf": ("s", "C3"), "continuous": ("D", "C1"), "flip": ("^", "C4")}


def plot_lap(
    times: np.ndarray, values: np.ndarray, name: str, is_map: bool, ax: Axes | None = None, **style: object
) -> Axes:
    """`values` has a row for each time."""
    ax, members = new_axes(ax), list(np.ndindex(values.shape[1:]))
    names, lines = [label(f"{name}{list(member)}" if member else name) for member in members], []
    for member, text, colour in zip(members, names, distinct_colours(len(members)), strict=True):
        own: Options = {"label": text, "marker": "o" if is_map else "", "color": colour if member else None}
        lines += ax.plot(times, values[:, *member], **{**own, **style})
    ax.set(xlabel="$t$", ylabel=label(name))
    add_key_to_colours(ax, lines, names)
    return ax


def plot_branches(
    curves: Sequence[tuple[str, np.ndarray]], labels: tuple[str, str], ax: Axes | None = None, **style: object
) -> Axes:
    """Each curve has a kind and rows (x, y). A bifurcation has one row."""
    ax, named = new_axes(ax), set()
    for kind, rows in curves:
        marker, colour = _MARKERS.get(kind, ("*", "C2"))
        own = _CURVES.get(kind, {"marker": marker, "color": colour, "linestyle": "", "markersize": 5, "zorder": 3})
        ax.plot(*rows.T, **{**own, "label": None if kind in named else kind, **style})
        named.add(kind)
    ax.set(xlabel=label(labels[0]), ylabel=label(labels[1]))
    if named:
        ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
