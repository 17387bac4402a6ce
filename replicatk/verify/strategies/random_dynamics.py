"""Equations of motion that are written twice: in the language, and directly in NumPy."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import sympy as sp

from replicatk.language.calculus import grad
from replicatk.language.matrices import Identity, RandomMatrix
from replicatk.language.patterns import Patterns, Sum, overlap
from replicatk.language.symbols import N, parameters_of, t
from replicatk.language.vectors import Multiplier, RandomVector, Vector, VectorExpr
from replicatk.semantics.model import Dynamics
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.explicit import Explicit


class Ingredients:
    """One of everything, with small arrays to match."""

    def __init__(self, count: int = 3, size: int = 5, seed: int = 0, symbolic: bool = False) -> None:
        rng = np.random.default_rng(seed)
        self.count, self.size = count, size
        self.sigma, self.eta = Vector("sigma"), RandomVector("eta")
        self.xi = Patterns("xi", sp.Symbol("p") if symbolic else count)
        self.A, self.B = (RandomMatrix(name, "antisymmetric") for name in "AB")
        self.J = RandomMatrix("J", "symmetric")
        self.m, self.mu, self.nu = overlap("m", self.xi, self.sigma), self.xi.index("mu"), self.xi.index("nu")
        self.arrays = {name: rng.standard_normal(size) for name in ("sigma", "eta")}
        self.arrays["xi"] = rng.standard_normal((count, size))
        for name, sign in (("A", -1), ("B", -1), ("J", 1)):
            upper = np.triu(rng.standard_normal((size, size)), 1) / np.sqrt(size)
            self.arrays[name] = upper + sign * upper.T

    def value(self, expr: sp.Expr | VectorExpr, **symbols: float) -> float | np.ndarray:
        """A scalar or a vector on the arrays, with further values by name."""
        return Explicit({"N": self.size, "p": self.count, **self.arrays, **symbols}, FLOATS)(expr)

    def disorder(self, model: Dynamics) -> dict[str, np.ndarray]:
        names = {symbol.name for expr in model.written for symbol in expr.free_symbols}
        return {name: array for name, array in self.arrays.items() if name in names and name != "sigma"}


# The imaginary step of a derivative. Its square is lost in any double.
_STEP = 1e-30
# Each takes the library whose functions it is to use.
FUNCTIONS: dict[str, Callable[[ModuleType, np.ndarray | sp.Expr], np.ndarray | sp.Expr]] = {
    "linear": lambda lib, x: x,
    "cubic": lambda lib, x: x**3,
    "polynomial": lambda lib, x: (1 + x) * (x**2 - 2) / 3,
    "tanh": lambda lib, x: lib.tanh(2 * x),
    "wave": lambda lib, x: lib.sin(x) + lib.cos(x) / 2,
    "rational": lambda lib, x: x / (1 + x**2),
}


@dataclass(frozen=True)
class RandomTerm:
    kind: str
    weight: int
    word: str
    inner_word: str
    function: str
    shifts: tuple[int, int, int]

    def written(self, w: Ingredients) -> VectorExpr:
        f = functools.partial(FUNCTIONS[self.function], sp)
        outer, inner = (
            functools.reduce(operator.matmul, [getattr(w, x) for x in word], Identity)
            for word in (self.word, self.inner_word)
        )
        (i, j, k), sigma, xi, m, mu, nu = self.shifts, w.sigma, w.xi, w.m, w.mu, w.nu
        vector = {
            "hebbian": lambda: Sum(xi[mu + i] * f(m[mu + j]) * (1 + m[mu + k]), mu),
            "pair": lambda: Sum(xi[mu] * Sum(m[nu + i] * f(xi[mu + j] @ inner @ xi[nu] / N), nu), mu),
            "ramp": lambda: Sum(xi[mu + i] * f(m[mu]) * (mu + 1) / 4, mu),
            "single": lambda: xi[i] * f(xi[j] @ inner @ sigma / N),
            "decay": lambda: sigma * f(sigma @ inner @ sigma / N),
            "field": lambda: w.eta * f(Sum(m[mu] * m[mu + i], mu) + t),
            "uniform": lambda: sigma.map(lambda _: 1) * f(sigma.sum() / N),
            "gradient": lambda: grad(N * Sum(f(m[mu + i]) * m[mu], mu) * f(sigma @ inner @ sigma / N), sigma),
            "map": lambda: (inner @ sigma + m[i] * xi[j]).map(f),
            "maps": lambda: Sum((xi[mu + i] * m[mu] + sigma).map(f), mu),
            "map gradient": lambda: grad(w.eta @ (inner @ sigma + m[i] * sigma).map(f), sigma),
        }[self.kind]()
        return self.weight * outer @ vector / 2

    def computed(self, w: Ingredients, sigma: np.ndarray, t: float) -> np.ndarray:
        f = functools.partial(FUNCTIONS[self.function], np)
        n, p, xi, eta = w.size, w.count, w.arrays["xi"], w.arrays["eta"]
        outer, inner = (
            functools.reduce(operator.matmul, [w.arrays[x] for x in word], np.eye(n))
            for word in (self.word, self.inner_word)
        )
        (i, j, k), m = self.shifts, xi @ sigma / n

        def at(array: np.ndarray, shift: int) -> np.ndarray:
            return np.roll(array, -shift, axis=0)

        def gradient(scalar: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
            """By the complex step, which is exact to rounding."""
            moved = sigma + 1j * _STEP * np.eye(n)
            return np.array([scalar(s, xi @ s / n).imag / _STEP for s in moved])

        vector = {
            "hebbian": lambda: (f(at(m, j)) * (1 + at(m, k))) @ at(xi, i),
            "pair": lambda: f(at(xi, j) @ inner @ xi.T / n) @ at(m, i) @ xi,
            "ramp": lambda: (f(m) * np.arange(1, p + 1) / 4) @ at(xi, i),
            "single": lambda: xi[i % p] * f(xi[j % p] @ inner @ sigma / n),
            "decay": lambda: sigma * f(sigma @ inner @ sigma / n),
            "field": lambda: eta * f(m @ at(m, i) + t),
            "uniform": lambda: np.ones(n) * f(sigma.mean()),
            "gradient": lambda: gradient(lambda s, m: n * (f(at(m, i)) @ m) * f(s @ inner @ s / n)),
            "map": lambda: f(inner @ sigma + m[i % p] * xi[j % p]),
            "maps": lambda: f(at(xi, i) * m[:, None] + sigma).sum(axis=0),
            "map gradient": lambda: gradient(lambda s, m: eta @ f(inner @ s + m[i % p] * s)),
        }[self.kind]()
        return self.weight * outer @ vector / 2


CLOSING = ("hebbian", "pair", "ramp", "single", "decay", "field", "uniform", "gradient")
SITEWISE = ("map", "maps", "map gradient")


@dataclass(frozen=True)
class RandomDynamics:
    terms: tuple[RandomTerm, ...]
    count: int
    symbolic: bool
    size: int
    # The multiplier stands in front of (1 + this word)·σ, if there is one.
    constrained: str | None

    @functools.cached_property
    def world(self) -> Ingredients:
        return Ingredients(self.count, self.size, seed=self.size, symbolic=self.symbolic)

    @functools.cached_property
    def model(self) -> Dynamics:
        w = self.world
        rate = functools.reduce(operator.add, (term.written(w) for term in self.terms))
        if self.constrained is not None:
            rate -= Multiplier("g", w.sigma) * (w.sigma + sum(getattr(w, x) @ w.sigma for x in self.constrained) / 4)
        return Dynamics({w.sigma: rate})

    @property
    def arguments(self) -> dict[str, object]:
        """The keywords that run the model on the world's arrays."""
        count = {"p": self.count} if any(symbol.name == "p" for symbol in parameters_of(*self.model.written)) else {}
        return {"disorder": self.world.disorder(self.model), **count}

    def drift(self, sigma: np.ndarray, t: float) -> tuple[np.ndarray, float]:
        """dσ/dt and the multiplier."""
        rate = np.sum([term.computed(self.world, sigma, t) for term in self.terms], axis=0)
        if self.constrained is None:
            return rate, 0
        direction = sigma + sum(self.world.arrays[x] @ sigma for x in self.constrained) / 4
        g = sigma @ rate / (sigma @ direction)
        return rate - g * direction, g
