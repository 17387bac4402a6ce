"""Curves of a theory over the means and errors of a simulation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from replicatk.plotting.labels import label

_MAX_LEGEND = 12
_MARKERS = 40
MARKER: dict[str, Any] = {"marker": "o", "markersize": 3, "markerfacecolor": "white", "markeredgewidth": 0.8}
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small", "borderaxespad": 0.2, "handlelength": 1.4}


class Curve(NamedTuple):
    label: str
    theory: np.ndarray
    mean: np.ndarray
    # NaN where there is no estimate.
    error: np.ndarray


def plot_panels(
    axis: str, times: np.ndarray, panels: Mapping[str, Sequence[Curve]], source: str, ax: Any, legend: bool
) -> Any:
    """One panel for each quantity, or all of them in `ax`. Returns the axes of the first."""
    import matplotlib.pyplot as plt

    axes: Any
    titled = [(label(name), curves) for name, curves in panels.items()]
    if ax is None:
        size = (7.0, 1.2 + 2.2 * len(panels))
        axes = plt.subplots(len(panels), sharex=True, squeeze=False, figsize=size, layout="constrained")[1][:, 0]
    else:
        axes, titled = [ax], [(", ".join(map(label, panels)), [curve for _, curves in titled for curve in curves])]
    for panel, (name, curves) in zip(axes, titled, strict=True):
        lines = _draw(panel, times, curves)
        panel.set(xlabel=label(axis) if panel is axes[-1] else None, ylabel=name)
        if legend and 1 < len(curves) <= _MAX_LEGEND:
            labels = [label(curve.label) for curve in curves]
            panel.legend(lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1), labelspacing=0.3, **LEGEND)
    if legend:
        add_key(axes[0], source)
    return axes[0]


def _draw(ax: Any, times: np.ndarray, curves: Sequence[Curve]) -> list[Any]:
    from matplotlib import colormaps

    shades = np.linspace(0.05, 0.95, len(curves))
    colours = colormaps["turbo"](shades) if len(curves) > 10 else colormaps["tab10"](range(len(curves)))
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


def add_key(ax: Any, source: str) -> None:
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D

    kinds = [Line2D([], [], color="0.2"), Line2D([], [], color="0.2", linestyle="", **MARKER)]
    key = Legend(ax, kinds, ["theory", source], loc="lower right", bbox_to_anchor=(1, 1), ncols=2, **LEGEND)
    ax.add_artist(key).set_clip_on(False)
