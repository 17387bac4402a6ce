"""Phase diagrams and order parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from replicatk.plotting.labels import label

_STYLES = {"spinodal": "--", "replicon": "-.", "first_order": "-", "continuous": "-", "zero_entropy": ":"}
_STYLES |= {"static": "-", "dynamic": "--", "gardner": "-.", "capacity": "-"}
_STYLES |= {"fold": "--", "hopf": "-", "flip": "-.", "cycle": ":"}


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


def plot_lines(lines: Mapping[str, list[np.ndarray]], labels: tuple[str, str], ax: Any = None, **style: Any) -> Any:
    """Each kind has some pieces, and each piece is an array of (x, y) rows."""
    ax = new_axes(ax)
    for kind, pieces in lines.items():
        own = {
            "linestyle": _STYLES[kind],
            "color": f"C{list(_STYLES).index(kind)}",
            "label": kind.replace("_", " "),
        } | style
        for piece in pieces:
            ax.plot(*piece.T, **({"marker": "."} if len(piece) == 1 else {}) | own)
            own["label"] = None
    ax.set(xlabel=label(labels[0]), ylabel=label(labels[1]))
    if any(lines.values()):
        ax.legend(frameon=False)
    return ax
