"""Points from which a search starts."""

import numpy as np


def spread_evenly(count: int, dimension: int) -> np.ndarray:
    """The first points of Halton's sequence in the cube from −1 to 1, as rows."""
    from scipy.stats import qmc  # slow to import

    return 2 * qmc.Halton(dimension, scramble=False).random(count) - 1
