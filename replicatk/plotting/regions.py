"""The regions between the lines of a phase diagram: where to ask what they are, and how to write the answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The range of x, and that of y.
Window = tuple[tuple[float, float], tuple[float, float]]
Place = tuple[float, float]

# Marks the lines that bound regions, among all others in the same axes.
BOUNDARY = "phase boundary"
_TINTS = ("#dbe9f6", "#fde8d3", "#def0d8", "#ece2f3", "#fbf6cf", "#f9dfe2", "#d8f0ef", "#e8e8e8")
_MARKERS = "os^Dv<>p"
# Regions are found in an image with so many pixels on a side. The lengths below are in those pixels.
_PIXELS = 600
# A line that ends this close to another, or to the edge, is taken to meet it.
_GAP = 10
# A point this far from all lines is beyond the error of their tracing. A narrower region is hidden by their ink.
_CLEAR = 3
# The outer probes of a region stay this far inside it, which leaves room for a name.
_MARGIN = 30
_TEXT = {"ha": "center", "va": "center", "fontsize": "small"}


class Regions:
    """The parts into which the lines of all phase diagrams in `ax` cut a window."""

    def __init__(self, ax: Axes, window: Window) -> None:
        from scipy import ndimage

        self._ax = ax
        ax.set(xlim=window[0], ylim=window[1])
        self._scales = ax.xaxis.get_transform(), ax.yaxis.get_transform()
        self._ends = [scale.transform(np.array(ends)) for scale, ends in zip(self._scales, window, strict=True)]
        drawn = [line for line in ax.lines if line.get_gid() == BOUNDARY and line.get_linestyle() != "None"]
        self._lines = [_dots(self._pixels(np.asarray(line.get_xydata()))) for line in drawn]
        is_free = np.ones((_PIXELS, _PIXELS), dtype=bool)
        for dots in (*self._lines, *_bridges(self._lines)):
            is_free[*dots[_are_inside(dots)].T] = False
        # The number of the region at each pixel, with 0 on a line. And the distance to the nearest line or edge.
        self._numbers = ndimage.label(is_free)[0]
        self._room = ndimage.distance_transform_edt(np.pad(is_free, 1))[1:-1, 1:-1]

    def _pixels(self, places: np.ndarray) -> np.ndarray:
        axes = zip(self._scales, places.T, self._ends, strict=True)
        shares = [(scale.transform(values) - low) / (high - low) for scale, values, (low, high) in axes]
        return np.transpose(shares) * (_PIXELS - 1)

    def _coordinates(self) -> list[np.ndarray]:
        axes = zip(self._scales, self._ends, strict=True)
        return [scale.inverted().transform(np.linspace(low, high, _PIXELS)) for scale, (low, high) in axes]

    def _place(self, pixel: Sequence[int] | np.ndarray) -> Place:
        x, y = self._coordinates()
        return float(x[pixel[0]]), float(y[pixel[1]])

    def _pixel(self, place: Place) -> tuple[int, int]:
        column, row = self._pixels(np.array([place]))[0].round().clip(0, _PIXELS - 1).astype(int).tolist()
        return column, row

    def probes(self, along: int) -> list[Place]:
        """Points at which to ask the solver. `along` is the axis of the grid of heights, 0 for x and 1 for y.

        What looks like one region may be two, if a line stops short or runs parallel to the search. So each region
        is cut at the heights where lines end. It gets a probe in each piece, and one near its top and its bottom.
        """
        from scipy import ndimage

        is_clear, found = self._room >= _CLEAR, []
        is_uncut = self._numbers > 0
        for end in (dots[k] for dots in self._lines for k in (0, -1) if _are_inside(dots[k])):
            np.moveaxis(is_uncut, along, 0)[end[along]] = False
        pieces = ndimage.label(is_uncut)[0]
        for piece in np.unique(pieces[is_clear & is_uncut]):
            found.append(self._middle(np.argwhere((pieces == piece) & is_clear)))
        for number in np.unique(self._numbers[is_clear]):
            room = np.where(self._numbers == number, self._room, 0)
            inner = np.argwhere(room >= max(_CLEAR, min(_MARGIN, room.max() / 2)))
            heights = inner[:, along]
            found += [self._middle(inner[heights == height]) for height in (heights.min(), heights.max())]
        return list(dict.fromkeys(map(self._place, found)))

    def _middle(self, pixels: np.ndarray) -> np.ndarray:
        """Of those that are about as far from all edges as any, the nearest to the centre."""
        room = self._room[*pixels.T]
        roomy = pixels[room >= 0.9 * room.max()]
        return roomy[np.linalg.norm(roomy - pixels.mean(axis=0), axis=1).argmin()]

    def _by_region(self, names: Sequence[tuple[str, Place]]) -> Iterator[tuple[np.ndarray, dict[str, list[Place]]]]:
        """The pixels of each region that holds a name, and the places of each name in it."""
        numbers = [self._numbers[self._pixel(place)] for _, place in names]
        for number in dict.fromkeys(filter(None, numbers)):
            places: dict[str, list[Place]] = {}
            for (text, place), own in zip(names, numbers, strict=True):
                if own == number:
                    places.setdefault(text, []).append(place)
            yield self._numbers == number, places

    def _tint(self, is_inside: np.ndarray, colour: str) -> None:
        from scipy import ndimage

        # It reaches under the line, whose dashes have gaps.
        is_tinted = ndimage.binary_dilation(is_inside).T
        self._ax.contourf(*self._coordinates(), is_tinted, [0.5, 1.5], colors=[colour], zorder=0)

    def name(self, names: Sequence[tuple[str, Place]]) -> None:
        """Write each name at its place, and tint the region around it. One that holds two names stays white."""
        tints = _shared_out(_TINTS, names)
        for text, place in names:
            self._ax.text(*place, text, _TEXT)
        for is_inside, places in self._by_region(names):
            if len(places) == 1:
                self._tint(is_inside, tints[next(iter(places))])

    def describe(self, names: Sequence[tuple[str, Place]]) -> None:
        """The same for what was found at the `probes`. A name that would reach into a neighbour goes in the legend."""
        from matplotlib.figure import Figure

        tints, markers, keyed = _shared_out(_TINTS, names), _shared_out(_MARKERS, names), set()
        for is_inside, places in self._by_region(names):
            is_uniform = len(places) == 1
            for text, own in places.items():
                fits, key = self._where_it_fits(text, is_inside), " ".join(text.split())
                if is_uniform:
                    self._tint(is_inside, tints[text])
                    candidates = np.argwhere(fits)
                else:  # a line is missing, so the name is known to hold at its probes alone
                    candidates = np.array([pixel for pixel in map(self._pixel, own) if fits[pixel]])
                if len(candidates):
                    self._ax.text(*self._place(self._middle(candidates)), text, _TEXT)
                    continue
                label = None if (key, is_uniform) in keyed else key
                keyed.add((key, is_uniform))
                if is_uniform:
                    self._ax.fill([], [], facecolor=tints[text], edgecolor="0.5", linewidth=0.5, label=label)
                else:
                    x, y = np.transpose(own)
                    self._ax.scatter(x, y, s=12, marker=markers[text], color="0.3", label=label)
        if keyed:  # the legend is now too large for the window, so the figure grows to hold it above
            legend = self._ax.legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
            if isinstance(figure := self._ax.figure, Figure):
                figure.set_figheight(figure.get_figheight() + legend.get_window_extent().height / figure.dpi)

    def _where_it_fits(self, text: str, is_inside: np.ndarray) -> np.ndarray:
        """The pixels at which the whole text would lie in the region."""
        from scipy import ndimage

        trial = self._ax.text(0.5, 0.5, text, _TEXT, transform=self._ax.transAxes)
        size = np.divide(trial.get_window_extent().size, self._ax.get_window_extent().size) * _PIXELS
        trial.remove()
        return ndimage.minimum_filter(is_inside, size.astype(int) + 2 * _CLEAR, mode="constant")


def _shared_out(styles: Sequence[str], names: Sequence[tuple[str, Place]]) -> dict[str, str]:
    return {text: styles[k % len(styles)] for k, text in enumerate(dict.fromkeys(text for text, _ in names))}


def _are_inside(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(((pixels >= 0) & (pixels < _PIXELS)).all(axis=-1))


def _dots(corners: np.ndarray) -> np.ndarray:
    """The pixels along a polygon, in order and without gaps."""
    lengths = np.append(0, np.cumsum(np.abs(np.diff(corners, axis=0)).max(axis=1)))
    places = np.union1d(lengths, np.arange(0, lengths[-1], 0.5))
    return np.transpose([np.interp(places, lengths, axis) for axis in corners.T]).round().astype(int)


def _bridges(lines: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """From the ends of each line to the other lines and the edges that they all but meet."""
    last = _PIXELS - 1
    edges = [
        _dots(np.array(ends)) for side in (0, last) for ends in ([(side, 0), (side, last)], [(0, side), (last, side)])
    ]
    for line in lines:
        for end in line[[0, -1]]:
            for other in (other for other in (*lines, *edges) if other is not line):
                distances = np.linalg.norm(other - end, axis=1)
                if distances.min() <= _GAP:
                    yield _dots(np.array([end, other[distances.argmin()]]))
