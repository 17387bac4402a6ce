"""Curves of a theory over the means and errors of a simulation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from replicatk.plotting.axes import Options
from replicatk.plotting.labels import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

# A legend with more entries is taller than its panel. A colour bar is then the key.
_MAX_LEGEND = 12
# About so many points of a simulation are marked, so that they do not hide the theory.
_MARKERS = 40
MARKER: Options = {"marker": "o", "markersize": 3, "markerfacecolor": "white", "markeredgewidth": 0.8}
LEGEND: Options = {"frameon": False, "fontsize": "small", "borderaxespad": 0.2, "handlelength": 1.4}


class Curve(NamedTuple):
    label: str
    theory: np.ndarray
    mean: np.ndarray
    # NaN where there is no estimate.
    error: np.ndarray


def plot_panels(
    axis: str, times: np.ndarray, panels: Mapping[str, Sequence[Curve]], source: str, ax: Axes | None, legend: bool
) -> Axes:
    """One panel for each quantity, or all of them in `ax`. Returns the axes of the first."""
    import matplotlib.pyplot as plt

    axes: Sequence[Axes] | np.ndarray
    titled = [(label(name), curves) for name, curves in panels.items()]
    if ax is None:
        size = (7.0, 1.2 + 2.2 * len(panels))
        axes = plt.subplots(len(panels), sharex=True, squeeze=False, figsize=size, layout="constrained")[1][:, 0]
    else:
        axes, titled = [ax], [(", ".join(map(label, panels)), [curve for _, curves in titled for curve in curves])]
    for panel, (name, curves) in zip(axes, titled, strict=True):
        lines = _draw(panel, times, curves)
        panel.set(xlabel=label(axis) if panel is axes[-1] else None, ylabel=name)
        if legend:
            add_key_to_colours(panel, lines, [label(curve.label) for curve in curves])
    if legend:
        add_key(axes[0], source)
    return axes[0]


def distinct_colours(count: int) -> np.ndarray:
    """Beyond matplotlib's ten, they follow a rainbow."""
    from matplotlib import colormaps

    return colormaps["turbo"](np.linspace(0.05, 0.95, count)) if count > 10 else colormaps["tab10"](range(count))


def add_key_to_colours(ax: Axes, lines: Sequence[Line2D], labels: Sequence[str]) -> None:
    """A legend beside the axes, or a colour bar if there are too many for that."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    if len(lines) > _MAX_LEGEND:
        colours = ScalarMappable(Normalize(-0.5, len(lines) - 0.5), ListedColormap([x.get_color() for x in lines]))
        ticks = np.linspace(0, len(lines) - 1, 5).round().astype(int).tolist()
        ax.figure.colorbar(colours, ax=ax, pad=0.01).set_ticks(ticks, labels=[labels[k] for k in ticks])
    elif len(lines) > 1:
        ax.legend(lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1), labelspacing=0.3, **LEGEND)


def _draw(ax: Axes, times: np.ndarray, curves: Sequence[Curve]) -> list[Line2D]:
    colours = distinct_colours(len(curves))
    stride = max(1, len(times) // _MARKERS)
    lines = []
    for number, (curve, colour) in enumerate(zip(curves, colours, strict=True)):
        ax.fill_between(times, curve.mean - curve.error, curve.mean + curve.error, color=colour, alpha=0.25, lw=0)
        shown = slice(number % stride, None, stride)
        errors = curve.error[shown] if np.isfinite(curve.error).any() else None
        ax.errorbar(times[shown], curve.mean[shown], errors, color=colour, linestyle="", elinewidth=0.8, **MARKER)
        lines += ax.plot(times, curve.theory, color=colour, linewidth=1.2, zorder=1.5)
    ax.margins(x=0)
    ax.tick_params(direction="in", top=True, right=True)
    return lines


def add_key(ax: Axes, source: str) -> None:
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D

    kinds = [Line2D([], [], color="0.2"), Line2D([], [], color="0.2", linestyle="", **MARKER)]
    key = Legend(ax, kinds, ["theory", source], loc="lower right", bbox_to_anchor=(1, 1), ncols=2, **LEGEND)
    ax.add_artist(key).set_clip_on(False)
