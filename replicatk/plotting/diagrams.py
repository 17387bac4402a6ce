"""Phase diagrams: their lines, and grids of runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from replicatk.plotting.axes import Options, new_axes
from replicatk.plotting.labels import label
from replicatk.plotting.regions import BOUNDARY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A line on which a solution ends is dashed. Kinds that can meet in one diagram differ in colour.
_LINES = {
    "first_order": ("-", "black"),
    "continuous": ("-", "C0"),
    "spinodal": ("--", "C3"),
    "replicon": ("-.", "C2"),
    "zero_entropy": (":", "C4"),
    "static": ("-", "C5"),
    "dynamic": ("--", "C1"),
    "gardner": ("-.", "C6"),
    "capacity": ("-", "C8"),
    "recovery": ("-", "C9"),
    "fold": ("--", "C3"),
    "hopf": ("-", "C2"),
    "flip": ("-.", "C4"),
    "cycle": (":", "C1"),
}


def plot_lines(
    lines: Mapping[str, Sequence[np.ndarray]], names: tuple[str, str], ax: Axes | None = None, **style: object
) -> Axes:
    """Each kind has some pieces, and each piece is an array of (x, y) rows."""
    ax = new_axes(ax)
    for kind, pieces in lines.items():
        dashes, colour = _LINES[kind]
        own: Options = {"linestyle": dashes, "color": colour, "label": kind.replace("_", " "), **style}
        for piece in pieces:
            options: Options = {"marker": ".", **own} if len(piece) == 1 else own
            ax.plot(*piece.T, gid=BOUNDARY, **options)
            own["label"] = None
    ax.set(xlabel=label(names[0]), ylabel=label(names[1]))
    if any(lines.values()):
        ax.legend(frameon=False, fontsize="small")
    return ax


def plot_grid(
    axes: Mapping[str, np.ndarray], values: np.ndarray, name: str, gaps: Mapping[str, np.ndarray], ax: Axes | None
) -> Axes:
    """A colour for each of the `values` (x, y) that is finite. The `gaps` say where the others are, and why."""
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    ax, ((x_name, x), (y_name, y)) = new_axes(ax), axes.items()
    if np.isfinite(values).any():
        ax.figure.colorbar(ax.pcolormesh(x, y, values.T, shading="nearest", zorder=0), ax=ax, label=label(name))
    keys = []
    for (reason, is_there), grey in zip(gaps.items(), ("0.9", "0.6"), strict=True):
        if is_there.any():
            cells = np.where(is_there, 1, np.nan).T
            ax.pcolormesh(x, y, cells, shading="nearest", cmap=ListedColormap([grey]), zorder=0)
            keys.append(Patch(color=grey, label=reason))
    if keys:
        place: Options = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 2, "borderaxespad": 0.2}
        ax.add_artist(ax.legend(handles=keys, frameon=False, fontsize="small", **place)).set_clip_on(False)
        ax.legend_ = None  # the lines of a phase diagram may add a legend of their own
    ax.set(xlabel=label(x_name), ylabel=label(y_name))
    return ax
