"""Arrays of doubles and arrays of mpmath numbers behind one set of names, so that the same code runs on both."""

import functools
import math
from typing import Any

import mpmath
import numpy as np
import scipy.special

from replicatk.codegen.scalars import ELEMENTARY, SPECIAL


class Doubles:
    """Quadratures put `nodes` points on a panel, and aim at `digits`."""

    real: Any = float

    def __init__(self, nodes: int, digits: int = 16) -> None:
        self.nodes, self.digits = nodes, digits

    def __getattr__(self, name: str) -> Any:
        return getattr(scipy.special if name in SPECIAL.values() else np, name)

    def array(self, values: Any) -> np.ndarray:
        return np.asarray(values, dtype=float)

    def log_ratio(self, x: Any, y: Any) -> Any:
        """−ln(1 − x y)/x, which is y at x = 0."""
        return np.where(x == 0, y, -self.log1p(-x * y) / np.where(x == 0, 1, x))

    @functools.cached_property
    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and weights of the Gauss-Legendre rule on [−1, 1]."""
        return scipy.special.roots_legendre(self.nodes)


class Multiprecision(Doubles):
    def __init__(self, digits: int) -> None:
        super().__init__(math.ceil(1.1 * digits), digits)
        self.context = mp = mpmath.mp.clone()
        mp.dps = digits
        self.real = mp.mpf
        names = {*ELEMENTARY.values(), *SPECIAL.values()} - {"abs"}
        functions: dict[str, Any] = {name: getattr(mp, name.replace("arc", "a")) for name in names}
        functions |= {"abs": abs, "sqrt": mp.sqrt, "log1p": mp.log1p, "expm1": mp.expm1}
        functions |= {"maximum": max, "minimum": min}
        functions["logaddexp"] = lambda x, y: max(x, y) + mp.log(1 + mp.exp(-abs(x - y)))
        for name, function in functions.items():
            arity = 2 if name in ("maximum", "minimum", "logaddexp", "arctan2") else 1
            setattr(self, name, np.frompyfunc(functools.partial(self._real_valued, function), arity, 1))

    def _real_valued(self, function: Any, *arguments: Any) -> Any:
        value = function(*arguments)
        return self.context.nan if isinstance(value, self.context.mpc) else value

    def array(self, values: Any) -> np.ndarray:
        return np.asarray(np.frompyfunc(self.real, 1, 1)(np.asarray(values, dtype=object)), dtype=object)

    @functools.cached_property
    def rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes in double precision, improved by Newton's method on the Legendre polynomial."""
        x, count = self.array(scipy.special.roots_legendre(self.nodes)[0]), self.nodes
        for _ in range(math.ceil(math.log2(self.digits / 8)) + 1):
            lower, value = np.ones_like(x), x
            for k in range(2, count + 1):
                lower, value = value, ((2 * k - 1) * x * value - (k - 1) * lower) / k
            slope = count * (x * value - lower) / (x * x - 1)
            x = x - value / slope
        return x, 2 / ((1 - x * x) * slope * slope)
