"""From several sizes to N = ∞, with an error that allows for the terms that the fit leaves out."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

# Stands in for an error of 0.
EXACT = 1e-15
# The size of c/b in a + b/N + c/N², where the data cannot tell. It is 0.05 to 3.5 in the SK and Curie-Weiss models.
_CURVATURE = 3
# The power of 1/N that leads in a marginal glass (Aspelmeier, Billoire, Marinari and Moore, J. Phys. A 41, 324008).
_MARGINAL = 2 / 3


class _Line(NamedTuple):
    intercept: xr.Dataset
    slope: xr.Dataset
    residuals: xr.Dataset
    # Of the intercept.
    variance: xr.Dataset


def _line(x: xr.DataArray, y: Any, weights: xr.Dataset) -> _Line:
    """Where a point has one size only, that is taken as it is."""
    total = weights.sum("N", min_count=1)
    centre, mean = ((weights * part).sum("N") / total for part in (x, y))
    leverage = (weights * (x - centre) ** 2).sum("N").where(weights.count("N") > 1, np.inf)
    slope = (weights * (x - centre) * (y - mean)).sum("N") / leverage
    return _Line(mean - slope * centre, slope, y - mean - slope * (x - centre), 1 / total + centre**2 / leverage)


def extrapolated(values: xr.Dataset, errors: xr.Dataset, is_marginal: xr.DataArray) -> tuple[xr.Dataset, xr.Dataset]:
    """The intercept of a weighted fit of a + b/N along the dimension N, and its error.

    The statistical error grows with χ² where the fit is poor. To it comes the shift that a term c/N² would cause, and
    where `is_marginal` the shift from the slower power of a glass.
    """
    if values.sizes["N"] == 1:
        return values.isel(N=0, drop=True), errors.isel(N=0, drop=True)
    x, is_known = 1 / values["N"], (errors.notnull() | values.isnull()).all("N")
    weights = (1 / errors.clip(min=EXACT) ** 2).where(is_known, 1).where(values.notnull())
    weights = weights.clip(max=1e8 * weights.min("N"))
    count, fit, square = weights.count("N"), _line(x, values, weights), _line(x, x**2, weights)
    misfit = (weights * fit.residuals**2).sum("N") / (count - 2).clip(min=1)

    # Three sizes measure c. The guess stands unless they rule it out, and a term in 1/N³ may hide some of c.
    precision = (weights * square.residuals**2).sum("N").where(count > 2)
    measured = ((weights * square.residuals * fit.residuals).sum("N") / precision) ** 2
    guess = (_CURVATURE * fit.slope) ** 2
    least, most = (measured - 4 / precision).fillna(0), (measured + 4 / precision).fillna(np.inf)
    curvature = guess.clip(least, most + guess * (_CURVATURE * x.mean()) ** 2)
    slower = (_line(x**_MARGINAL, values, weights).intercept - fit.intercept) * is_marginal
    variance = fit.variance * misfit.clip(min=1) + curvature * square.intercept**2 + slower**2
    return fit.intercept, (variance**0.5).where(is_known)
