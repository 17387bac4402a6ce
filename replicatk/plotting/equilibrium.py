"""A theory over the error bars of simulations at several sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from replicatk.plotting.axes import Options
from replicatk.plotting.labels import label, thermal_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BARS: Options = {"linestyle": "", "markersize": 4, "elinewidth": 0.9, "capsize": 1.5}
_OPEN: Options = {"marker": "o", "markerfacecolor": "white", **_BARS}
_LIMIT: Options = {
    "marker": "D",
    "color": "C3",
    "label": r"$N\to\infty$",
    "zorder": 3,
    "clip_on": False,
    **_BARS,
}


class Panel(NamedTuple):
    label: str
    theory: np.ndarray
    # With a first axis over the sizes.
    values: np.ndarray
    errors: np.ndarray
    # Extrapolated.
    limit: np.ndarray
    limit_error: np.ndarray


class Style(NamedTuple):
    """What tells one comparison from others in the same axes, and whether to draw a legend."""

    color: str | None
    label: str | None
    legend: bool


def _axes(panels: Sequence[Panel], ax: Axes | None, xlabel: str) -> list[Axes]:
    """One for each panel. A given one serves them all."""
    import matplotlib.pyplot as plt

    if ax is not None:
        axes = [ax] * len(panels)
    else:
        rows = math.ceil(len(panels) / 3)
        columns = math.ceil(len(panels) / rows)
        figure = plt.figure(figsize=(0.6 + 3.2 * columns, 0.4 + 2.6 * rows), layout="constrained")
        axes = [figure.add_subplot(rows, columns, k + 1) for k in range(len(panels))]
    for own in axes:
        labels = [thermal_label(panel.label) for panel, other in zip(panels, axes, strict=True) if other is own]
        own.set(xlabel=xlabel, ylabel=", ".join(labels))
        own.tick_params(direction="in", top=True, right=True)
    return axes


def _draw_theory(ax: Axes, x: ArrayLike, y: ArrayLike, panel: Panel, number: int | None, style: Style) -> str | None:
    """Quantities that share their axes are told apart by `number`. Returns the colour of this one, if it has one."""
    colour = style.color or (None if number is None else f"C{number}")
    name = style.label or ("theory" if number is None else thermal_label(panel.label))
    ax.plot(x, y, color=colour or "0.15", linewidth=1.2, label=name, zorder=1.5)
    return colour


def _finished(ax: Axes, legend: bool) -> Axes:
    if legend:
        handles, labels = ax.get_legend_handles_labels()
        entries = dict(zip(labels, handles, strict=True))
        ax.legend(entries.values(), entries.keys(), frameon=False, fontsize="small", handlelength=1.4)
    return ax


def plot_against_size(panels: Sequence[Panel], sizes: np.ndarray, ax: Axes | None, style: Style) -> Axes:
    axes, is_shared = _axes(panels, ax, "$1/N$"), ax is not None and len(panels) > 1
    ends = np.array([0, 1.12 / sizes.min()])
    for number, (own, panel) in enumerate(zip(axes, panels, strict=True)):
        colour = _draw_theory(own, ends, [panel.theory] * 2, panel, number if is_shared else None, style) or "C0"
        own.errorbar(1 / sizes, panel.values, panel.errors, color=colour, label="simulation", **_OPEN)
        if len(sizes) > 1:
            weights = np.nan_to_num(1 / (np.maximum(panel.errors, 1e-15) * sizes) ** 2)
            slope = np.nansum(weights * (panel.values - panel.limit) * sizes) / weights.sum()
            own.plot(ends, panel.limit + slope * ends, ":", color=colour, linewidth=1)
            own.errorbar([0], [panel.limit], [panel.limit_error], **_LIMIT)
        own.set_xlim(*ends)
        own.locator_params(axis="x", nbins=4)
    return _finished(axes[0], style.legend)


def plot_against_parameter(
    panels: Sequence[Panel],
    sizes: np.ndarray,
    name: str,
    line: np.ndarray,
    points: np.ndarray,
    ax: Axes | None,
    style: Style,
) -> Axes:
    """The theory is known along `line`, and the simulations at `points`."""
    from matplotlib import colormaps

    axes, is_shared = _axes(panels, ax, label(name)), ax is not None and len(panels) > 1
    shades = colormaps["Blues"](np.linspace(0.95, 0.5, len(sizes))[::-1])
    for number, (own, panel) in enumerate(zip(axes, panels, strict=True)):
        colour = _draw_theory(own, line, panel.theory, panel, number if is_shared else None, style)
        for size, values, errors, shade in zip(sizes, panel.values, panel.errors, shades, strict=True):
            own.errorbar(
                points,
                values,
                errors,
                color=colour or shade,
                label=None if style.label and len(sizes) == 1 else f"N = {size:,}",
                **_OPEN,
            )
        if style.label and len(sizes) == 1:  # one key serves the points of all colours
            own.errorbar([], [], [], color="0.3", label=f"N = {sizes[0]:,}", **_OPEN)
        if len(sizes) > 1:
            limit: Options = {**_LIMIT, "color": colour} if colour else _LIMIT
            own.errorbar(points, panel.limit, panel.limit_error, **limit)
    return _finished(axes[0], style.legend)
