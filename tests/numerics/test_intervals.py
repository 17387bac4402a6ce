import numpy as np
import pytest
import sympy as sp

from replicatk.numerics.intervals import Interval, bounds

x = sp.Symbol("x", real=True)


@pytest.mark.parametrize(
    "expr",
    [
        x**3 - 2 * x**2 + 1 / (x - 1) ** 2,
        sp.cos(5 * x) * sp.sin(x**2) + sp.tan(x),
        sp.log(1 - x**2) + sp.sqrt(x) + 2**x,
        sp.sech(x) - sp.erfc(x) * sp.Abs(x) + sp.Max(x, 0, x**3),
        sp.Piecewise((x**2, (x > 0) & (x < 1)), (sp.exp(x), x < 0), (-x, True)),
    ],
)
def test_bounds_hold_every_value_and_close_in_on_it(expr):
    rng = np.random.default_rng(0)
    low, width = rng.uniform(-2, 2, 300), np.append(rng.uniform(0, 2, 200), np.full(100, 1e-9))
    (found,) = bounds([expr], {x: Interval(low, low + width)})
    with np.errstate(all="ignore"):
        values = sp.lambdify(x, expr, ["scipy", "numpy"])(low + width * rng.uniform(size=(50, 1)))
    has_value = np.isfinite(values)
    assert ((values >= found.low - 1e-12) & (values <= found.high + 1e-12))[has_value].all()
    assert np.nanmedian((found.high - found.low)[200:]) < 1e-7
