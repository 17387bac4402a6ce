"""What all plots share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Keywords for Matplotlib, each of which has a type of its own.
Options = dict[str, Any]


def new_axes(ax: Axes | None) -> Axes:
    import matplotlib.pyplot as plt

    ax = plt.subplots(figsize=(5.0, 3.8), layout="constrained")[1] if ax is None else ax
    ax.tick_params(direction="in", top=True, right=True)
    return ax
