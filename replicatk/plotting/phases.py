"""Phase diagrams and order parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from replicatk.plotting.curves import as_text

_STYLES = {"spinodal": "--", "replicon": "-.", "first_order": "-", "continuous": "-", "zero_entropy": ":"}


def _axes(ax: Any) -> Any:
    import matplotlib.pyplot as plt

    ax = plt.subplots(figsize=(5.0, 3.8), layout="constrained")[1] if ax is None else ax
    ax.tick_params(direction="in", top=True, right=True)
    return ax


def plot_overlap(n: float, q: float, is_stable: bool, ax: Any = None) -> Any:
    ax = _axes(ax)
    ax.plot(
        [n, 1],
        [q, q],
        "-" if is_stable else "--",
        marker="o",
        label="replica symmetric" + ", unstable" * (not is_stable),
    )
    ax.set(xlabel="$x$", ylabel="$q(x)$", ylim=(0, 1.05 * max(1, q)))
    ax.legend(frameon=False)
    return ax


def plot_lines(lines: Mapping[str, list[np.ndarray]], labels: tuple[str, str], ax: Any = None, **style: Any) -> Any:
    """Each kind has some pieces, and each piece is an array of (x, y) rows."""
    ax = _axes(ax)
    for kind, pieces in lines.items():
        own = {
            "linestyle": _STYLES[kind],
            "color": f"C{list(_STYLES).index(kind)}",
            "label": kind.replace("_", " "),
        } | style
        for piece in pieces:
            ax.plot(*piece.T, **({"marker": "."} if len(piece) == 1 else {}) | own)
            own["label"] = None
    ax.set(xlabel=as_text(labels[0]), ylabel=as_text(labels[1]))
    if any(lines.values()):
        ax.legend(frameon=False)
    return ax
