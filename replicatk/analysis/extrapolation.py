"""From several sizes to N = ∞, with an error that allows for the terms that the fit leaves out."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import xarray as xr

# The quantities whose slopes indicate how far a system is from N = ∞. Every model has them, in known units.
INDICATORS = ("f", "energy", "magnetization", "q", "q2", "q_diag")
# In a + b/N + c/N² + d/N³, typical sizes of c/b, of c/B² and of d/c, where B is the steepest slope of an indicator.
# They come from exact sums for mean-field magnets; docs/sampling.md says how often the error then holds.
_CURVATURE, _LEAST_CURVATURE, _NEXT_ORDER = 3, 7, 6
# Below this B the floor of c falls only in proportion to B, as it does for weakly coupled spins.
_WEAK = 0.3
# Beyond this B the slopes are no accident, and c is in proportion to them.
_STRONG = 2
# Towards a transition c/b grows, as this many times B.
_GROWTH = 1.5
# A measured square is trusted within two standard errors, which is this many variances.
_VARIANCES = 4
# The rounding of a sum of doubles, as a share of it, and an error for an exact 0 whose square is still a double.
_ROUNDING, _TINY = 1e-15, 1e-100
# The typical c, over that of the variance of q. While N times that variance grows, most of its change lies ahead.
_FALLING, _GROWING = 1, 4
# The power of 1/N that leads in a marginal glass (Aspelmeier, Billoire, Marinari and Moore, J. Phys. A 41, 324008).
_MARGINAL = 2 / 3
# No size weighs more than so many times another, or the lighter ones would drown in the rounding of the fit.
_WEIGHT_RATIO = 1e8


_Magnitude = TypeVar("_Magnitude", np.ndarray, xr.Dataset)


def least_error(size: _Magnitude) -> _Magnitude:
    """What stands in for an error of 0 in a quantity of this size: its rounding."""
    return _ROUNDING * size + _TINY


class _LinearFit(NamedTuple):
    intercept: xr.Dataset
    slope: xr.Dataset
    residuals: xr.Dataset
    intercept_variance: xr.Dataset
    slope_variance: xr.Dataset


def _linear_fit(x: xr.DataArray, y: xr.Dataset | xr.DataArray, weights: xr.Dataset) -> _LinearFit:
    """Where a point has one size only, that is taken as it is."""
    total = weights.sum("N", min_count=1)
    centre, mean = ((weights * part).sum("N") / total for part in (x, y))
    leverage = (weights * (x - centre) ** 2).sum("N").where(weights.count("N") > 1, np.inf)
    slope = (weights * (x - centre) * (y - mean)).sum("N") / leverage
    residuals = y - mean - slope * (x - centre)
    return _LinearFit(mean - slope * centre, slope, residuals, 1 / total + centre**2 / leverage, 1 / leverage)


def _is_known(values: xr.Dataset, errors: xr.Dataset) -> xr.Dataset:
    return (errors.notnull() | values.isnull()).all("N")


def _weights(values: xr.Dataset, errors: xr.Dataset) -> xr.Dataset:
    """Where an error is not known, all sizes count alike."""
    errors_above_rounding = errors.clip(min=least_error(abs(values).max("N")))
    weights = (1 / errors_above_rounding**2).where(_is_known(values, errors), 1).where(values.notnull())
    return weights.clip(max=_WEIGHT_RATIO * weights.min("N"))


def _units(values: xr.Dataset, temperature: xr.DataArray, q_diag: xr.DataArray) -> xr.Dataset:
    """What one spin adds to N times each quantity. Where that is not known, its own size stands in."""
    known = (temperature, temperature, q_diag**0.5, q_diag, q_diag**2, q_diag)
    units = {name: unit for name, unit in zip(INDICATORS, known, strict=True) if name in values}
    return abs(values).max("N").assign(units)


def _expected_curvature(
    fit: _LinearFit, units: xr.Dataset, is_known: xr.Dataset, floor: xr.DataArray, free_slope: xr.DataArray
) -> xr.Dataset:
    """The size of c, from the slopes. It is no less than `floor`, in the `units`.

    A quantity's own slope may be small by accident, as where it changes sign, and its c is then no smaller for that.
    The slopes of all indicators do not vanish together, so the steepest of them sets a floor. It also grows towards a
    transition, and c/b with it.
    """
    slopes, noise = fit.slope / units, (fit.slope_variance / units**2).where(is_known, 0)
    if "q2" in slopes:  # the terms i = j of q² give it a slope even in free spins, and no curvature
        slopes["q2"] = slopes["q2"] - free_slope / units["q2"]
    # With several vectors, the overlaps are matrices, and each one's steepest entry counts.
    indicators = (slopes**2 - noise)[[name for name in INDICATORS if name in slopes]]
    indicators = indicators.max([axis for axis in indicators.dims if axis not in floor.dims])
    steepest = indicators.to_dataarray().fillna(0).max("variable").clip(min=0) ** 0.5
    limited = steepest.clip(max=_STRONG)
    own = _CURVATURE * fit.slope * (_GROWTH * limited).clip(min=1)
    least = (_LEAST_CURVATURE * steepest * limited.clip(min=_WEAK)).clip(min=floor)
    return (own**2 + (units * least) ** 2) ** 0.5


def _curvature_of_variance(values: xr.Dataset, errors: xr.Dataset, limit: xr.DataArray) -> xr.DataArray | float:
    """The size of c that the variance of q suggests, beyond its noise. `limit` is that variance at N = ∞.

    Since its a is known, two sizes measure its own c. A second well that has not yet lost its weight shows here first,
    while its effect on the slopes can cancel against the rest.
    """
    if "q" not in values or "q2" not in values or "vector" in values["q"].dims:
        return 0.0
    sizes = values["N"]
    excess = xr.Dataset({"q": sizes * (values["q2"] - values["q"] ** 2 - limit)})
    noise = xr.Dataset({"q": sizes * (errors["q2"] ** 2 + (2 * values["q"] * errors["q"]) ** 2) ** 0.5})
    fit = _linear_fit(1 / sizes, excess, _weights(excess, noise))
    size = (fit.slope**2 - _VARIANCES * fit.slope_variance)["q"].fillna(0).clip(min=0) ** 0.5
    return size * xr.where(fit.slope["q"] > 0, _FALLING, _GROWING)


def extrapolated(
    values: xr.Dataset,
    errors: xr.Dataset,
    names: Sequence[str],
    *,
    temperature: xr.DataArray,
    q_diag: xr.DataArray,
    q_variance: xr.DataArray,
    is_marginal: xr.DataArray,
    free_slope: xr.DataArray,
) -> tuple[xr.Dataset, xr.Dataset]:
    """For `names`: the intercept of a weighted fit of a + b/N along the dimension N, and its error.

    The statistical error grows with χ² where the fit is poor. To it comes the shift that a term c/N² would cause, and
    where `is_marginal` the shift from the slower power of a glass. `values` also holds the measured indicators.
    `free_slope` is the b that the terms i = j give q².
    """
    if values.sizes["N"] == 1:
        return values[list(names)].isel(N=0, drop=True), errors[list(names)].isel(N=0, drop=True)
    x, is_known, weights = 1 / values["N"], _is_known(values, errors), _weights(values, errors)
    count, fit, square = weights.count("N"), _linear_fit(x, values, weights), _linear_fit(x, x**2, weights)
    misfit = (weights * fit.residuals**2).sum("N") / (count - 2).clip(min=1)

    # Three sizes measure c². The guess stands unless they rule it out, and a term in 1/N³ may hide some of c.
    precision = (weights * square.residuals**2).sum("N").where(count > 2)
    measured = ((weights * square.residuals * fit.residuals).sum("N") / precision) ** 2
    of_variance = _curvature_of_variance(values, errors, q_variance) / q_diag**2 * ~is_marginal
    guess = _expected_curvature(fit, _units(values, temperature, q_diag), is_known, of_variance, free_slope) ** 2
    least = (measured - _VARIANCES / precision).fillna(0)
    most = (measured + _VARIANCES / precision).fillna(np.inf)
    curvature = guess.clip(least, most + guess * (_NEXT_ORDER * x.mean()) ** 2)
    slower = (_linear_fit(x**_MARGINAL, values, weights).intercept - fit.intercept) * is_marginal
    variance = fit.intercept_variance * misfit.clip(min=1) + curvature * square.intercept**2 + slower**2
    return fit.intercept[list(names)], (variance**0.5).where(is_known)[list(names)]
