"""The order parameter q(x) and its distribution."""

from typing import Any

import numpy as np


def new_axes(ax: Any) -> Any:
    import matplotlib.pyplot as plt

    ax = plt.subplots(figsize=(5.0, 3.8), layout="constrained")[1] if ax is None else ax
    ax.tick_params(direction="in", top=True, right=True)
    return ax


def plot_overlap(edges: np.ndarray, q: np.ndarray, name: str, is_stable: bool, ax: Any = None, **style: Any) -> Any:
    """q is constant between the edges."""
    ax = new_axes(ax)
    ax.plot(np.repeat(edges, 2)[1:-1], np.repeat(q, 2), **{"linestyle": "-" if is_stable else "--"} | style)
    ax.set(xlabel=f"${name}$", ylabel="$q(x)$")
    ax.update_datalim([(edges[0], 0)])
    ax.legend(frameon=False)
    return ax


def plot_peaks(values: np.ndarray, weights: np.ndarray, ax: Any = None, **style: Any) -> Any:
    ax = new_axes(ax)
    (heads,) = ax.plot(values, weights, **{"linestyle": "", "marker": "o", "markersize": 4} | style)
    ax.vlines(values, 0, weights, color=heads.get_color())
    ax.set(xlabel="$q$", ylabel="weight in $P(q)$")
    return ax
