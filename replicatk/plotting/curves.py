"""Curves of a theory over the means and errors of a simulation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_MAX_LEGEND = 12
_MARKERS = 40


class Curve(NamedTuple):
    label: str
    theory: np.ndarray
    mean: np.ndarray
    # NaN where there is no estimate.
    error: np.ndarray


def as_text(label: str) -> str:
    """A label that matplotlib does not read as mathematics."""
    return label.replace("$", r"\$")


def plot_panels(times: np.ndarray, panels: Mapping[str, Sequence[Curve]], source: str, ax: Any = None) -> Any:
    """One panel for each quantity, or all in `ax`. Returns the axes of the first."""
    import matplotlib.pyplot as plt

    if ax is not None:
        _plot(ax, times, [curve for curves in panels.values() for curve in curves], ", ".join(panels), source)
        return ax
    size = (7.0, 1.2 + 2.2 * len(panels))
    _, axes = plt.subplots(len(panels), sharex=True, squeeze=False, figsize=size, layout="constrained")
    for panel, (name, curves) in zip(axes[:, 0], panels.items(), strict=True):
        _plot(panel, times, curves, name, source if panel is axes[0, 0] else None)
        panel.label_outer()
    return axes[0, 0]


def _plot(ax: Any, times: np.ndarray, curves: Sequence[Curve], name: str, source: str | None) -> None:
    from matplotlib import colormaps
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D

    many = len(curves) > 10
    colours = (
        colormaps["turbo"](np.linspace(0.05, 0.95, len(curves))) if many else colormaps["tab10"](range(len(curves)))
    )
    stride = max(1, len(times) // _MARKERS)
    lines = []
    for number, (curve, colour) in enumerate(zip(curves, colours, strict=True)):
        ax.fill_between(
            times, curve.mean - curve.error, curve.mean + curve.error, color=colour, alpha=0.25, linewidth=0
        )
        shown = slice(number % stride, None, stride)
        errors = curve.error[shown] if np.isfinite(curve.error).any() else None
        ax.errorbar(
            times[shown],
            curve.mean[shown],
            errors,
            fmt="o",
            color=colour,
            markersize=2.8,
            markerfacecolor="white",
            markeredgewidth=0.8,
            elinewidth=0.8,
        )
        lines += ax.plot(times, curve.theory, color=colour, linewidth=1.2, zorder=3)
    ax.set(xlabel="$t$", ylabel=as_text(name))
    ax.margins(x=0)
    ax.tick_params(direction="in", top=True, right=True)
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "borderaxespad": 0.2}
    if source is not None:
        kinds = [
            Line2D([], [], color="0.2"),
            Line2D([], [], color="0.2", marker="o", markersize=3.5, markerfacecolor="white", linestyle=""),
        ]
        key = Legend(ax, kinds, ["theory", as_text(source)], loc="lower right", bbox_to_anchor=(1, 1), ncols=2, **style)
        ax.add_artist(key).set_clip_on(False)
    if 1 < len(curves) <= _MAX_LEGEND:
        ax.legend(
            lines,
            [as_text(curve.label) for curve in curves],
            loc="center left",
            bbox_to_anchor=(1.01, 0.5),
            handlelength=1.2,
            **style,
        )
