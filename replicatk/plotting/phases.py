"""The order parameter q(x) and its distribution."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from replicatk.plotting.axes import Options, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_overlap(
    x: np.ndarray, q: np.ndarray, name: str, is_stable: bool, ax: Axes | None = None, **style: object
) -> Axes:
    ax = new_axes(ax)
    own: Options = {"linestyle": "-" if is_stable else "--", **style}
    ax.plot(x, q, **own)
    ax.set(xlabel=f"${name}$", ylabel="$q(x)$")
    ax.update_datalim([(x[0], 0)])
    ax.legend(frameon=False)
    return ax


def plot_distribution(
    values: np.ndarray,
    weights: np.ndarray,
    density: tuple[np.ndarray, np.ndarray] | None,
    ax: Axes | None = None,
    **style: object,
) -> Axes:
    """The δ functions of P(q), and its density between some edges."""
    ax = new_axes(ax)
    own: Options = {"linestyle": "", "marker": "o", "markersize": 4, **style}
    (heads,) = ax.plot(values, weights, **own)
    ax.vlines(values, 0, weights, color=heads.get_color())
    ax.set(xlabel="$q$", ylabel="weight in $P(q)$" if density is None else "$P(q)$")
    if density is not None:
        edges, heights = density
        area = ax.stairs(heights, edges, fill=True, color=heads.get_color(), alpha=0.3, linewidth=0)
        if "label" not in style:
            ax.legend([area, heads], ["density", r"weight of a $\delta$ peak"], frameon=False)
    return ax
