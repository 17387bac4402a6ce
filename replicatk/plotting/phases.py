"""The order parameter q(x) and its distribution."""

from typing import Any

import numpy as np


def new_axes(ax: Any) -> Any:
    import matplotlib.pyplot as plt

    ax = plt.subplots(figsize=(5.0, 3.8), layout="constrained")[1] if ax is None else ax
    ax.tick_params(direction="in", top=True, right=True)
    return ax


def plot_overlap(x: np.ndarray, q: np.ndarray, name: str, is_stable: bool, ax: Any = None, **style: Any) -> Any:
    ax = new_axes(ax)
    ax.plot(x, q, **{"linestyle": "-" if is_stable else "--"} | style)
    ax.set(xlabel=f"${name}$", ylabel="$q(x)$")
    ax.update_datalim([(x[0], 0)])
    ax.legend(frameon=False)
    return ax


def plot_distribution(
    values: np.ndarray, weights: np.ndarray, density: tuple[np.ndarray, np.ndarray] | None, ax: Any = None, **style: Any
) -> Any:
    """The δ functions of P(q), and its density between some edges."""
    ax = new_axes(ax)
    (heads,) = ax.plot(values, weights, **{"linestyle": "", "marker": "o", "markersize": 4} | style)
    ax.vlines(values, 0, weights, color=heads.get_color())
    ax.set(xlabel="$q$", ylabel="weight in $P(q)$" if density is None else "$P(q)$")
    if density is not None:
        edges, heights = density
        area = ax.stairs(heights, edges, fill=True, color=heads.get_color(), alpha=0.3, linewidth=0)
        if "label" not in style:
            ax.legend([area, heads], ["density", r"weight of a $\delta$ peak"], frameon=False)
    return ax
