"""Phase diagrams: their lines, the regions between those, and grids of runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from replicatk.plotting.labels import label
from replicatk.plotting.phases import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The range of x, and that of y.
Window = tuple[tuple[float, float], tuple[float, float]]
Place = tuple[float, float]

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
_TINTS = ("#dbe9f6", "#fde8d3", "#def0d8", "#ece2f3", "#fbf6cf", "#f9dfe2", "#d8f0ef", "#e8e8e8")
# Marks the lines that bound regions, among all others in the same axes.
_BOUNDARY = "phase boundary"
# Regions are found in an image with so many pixels on a side. Its lines are thick enough to close a gap of 1%.
_PIXELS, _HALF_WIDTH = 600, 5
# A region holds a name if its middle is this share of the window away from all lines.
_ROOM = 0.04


def plot_lines(
    lines: Mapping[str, Sequence[np.ndarray]], names: tuple[str, str], ax: Axes | None = None, **style: object
) -> Axes:
    """Each kind has some pieces, and each piece is an array of (x, y) rows."""
    ax = new_axes(ax)
    for kind, pieces in lines.items():
        dashes, colour = _LINES[kind]
        own: dict[str, Any] = {"linestyle": dashes, "color": colour, "label": kind.replace("_", " "), **style}
        for piece in pieces:
            options: dict[str, Any] = {"marker": ".", **own} if len(piece) == 1 else own
            ax.plot(*piece.T, gid=_BOUNDARY, **options)
            own["label"] = None
    ax.set(xlabel=label(names[0]), ylabel=label(names[1]))
    if any(lines.values()):
        ax.legend(frameon=False, fontsize="small")
    return ax


class Regions:
    """The parts into which the lines of all phase diagrams in `ax` cut a window."""

    def __init__(self, ax: Axes, window: Window) -> None:
        from scipy import ndimage

        self._ax, self._window = ax, window
        self._scales = ax.xaxis.get_transform(), ax.yaxis.get_transform()
        self._ends = [scale.transform(np.array(ends)) for scale, ends in zip(self._scales, window, strict=True)]
        is_free = np.ones((_PIXELS, _PIXELS), dtype=bool)
        for line in (line for line in ax.lines if line.get_gid() == _BOUNDARY and line.get_linestyle() != "None"):
            corners = self._pixels(np.asarray(line.get_xydata()))
            dots = np.linspace(corners[:-1], corners[1:], _PIXELS).reshape(-1, 2).round().astype(int)
            is_free[*dots[((dots >= 0) & (dots < _PIXELS)).all(axis=1)].T] = False
        is_free = ndimage.distance_transform_edt(is_free) > _HALF_WIDTH if not is_free.all() else is_free
        self._room = ndimage.distance_transform_edt(np.pad(is_free, 1))[1:-1, 1:-1]
        # Each pixel of a line goes to the nearest region.
        nearest = ndimage.distance_transform_edt(~is_free, return_distances=False, return_indices=True)
        self._numbers = ndimage.label(is_free)[0][*nearest]

    def _pixels(self, places: np.ndarray) -> np.ndarray:
        axes = zip(self._scales, places.T, self._ends, strict=True)
        shares = [(scale.transform(values) - low) / (high - low) for scale, values, (low, high) in axes]
        return np.transpose(shares) * (_PIXELS - 1)

    def _coordinates(self) -> list[np.ndarray]:
        axes = zip(self._scales, self._ends, strict=True)
        return [scale.inverted().transform(np.linspace(low, high, _PIXELS)) for scale, (low, high) in axes]

    def middles(self) -> list[Place]:
        """Of each region that has room for a name, the point that is far from its edges and nearest to its centre."""
        (x, y), found = self._coordinates(), []
        for number in np.unique(self._numbers):
            room = np.where(self._numbers == number, self._room, 0)
            if room.max() + _HALF_WIDTH >= _ROOM * _PIXELS:
                roomy = np.argwhere(room >= 0.9 * room.max())
                column, row = roomy[np.linalg.norm(roomy - np.argwhere(room).mean(axis=0), axis=1).argmin()]
                found.append((float(x[column]), float(y[row])))
        return found

    def name(self, names: Sequence[tuple[str, Place]]) -> None:
        """Write each name at its place, and tint the region around it. One that holds two names stays white."""
        pixels = self._pixels(np.reshape([place for _, place in names], (-1, 2))).round().clip(0, _PIXELS - 1)
        numbers, texts = self._numbers[*pixels.astype(int).T], list(dict.fromkeys(text for text, _ in names))
        for (text, place), number in zip(names, numbers, strict=True):
            self._ax.text(*place, text, ha="center", va="center", fontsize="small")
            if all(other == text for (other, _), own in zip(names, numbers, strict=True) if own == number):
                tint, is_inside = _TINTS[texts.index(text) % len(_TINTS)], (self._numbers == number).T
                self._ax.contourf(*self._coordinates(), is_inside, [0.5, 1.5], colors=[tint], zorder=0)
        self._ax.set(xlim=self._window[0], ylim=self._window[1])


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
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 2, "borderaxespad": 0.2}
        ax.add_artist(ax.legend(handles=keys, frameon=False, fontsize="small", **place)).set_clip_on(False)
        ax.legend_ = None  # the lines of a phase diagram may add a legend of their own
    ax.set(xlabel=label(x_name), ylabel=label(y_name))
    return ax
