"""Whole models drawn by Hypothesis. Each is written twice: in the language, and directly in NumPy."""

import functools
import operator
from dataclasses import dataclass

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import replicatk as rk
from replicatk.language.symbols import parameters_of
from tests.explicit import World

# Each takes the library whose functions it is to use.
FUNCTIONS = {
    "linear": lambda lib, x: x,
    "cubic": lambda lib, x: x**3,
    "polynomial": lambda lib, x: (1 + x) * (x**2 - 2) / 3,
    "tanh": lambda lib, x: lib.tanh(2 * x),
    "wave": lambda lib, x: lib.sin(x) + lib.cos(x) / 2,
    "rational": lambda lib, x: x / (1 + x**2),
}


@dataclass(frozen=True)
class Term:
    kind: str
    weight: int
    word: str
    inner_word: str
    function: str
    shifts: tuple[int, int, int]

    def written(self, w):
        f = functools.partial(FUNCTIONS[self.function], sp)
        outer, inner = (
            functools.reduce(operator.matmul, [getattr(w, x) for x in word], rk.Identity)
            for word in (self.word, self.inner_word)
        )
        (i, j, k), sigma, xi, m, mu, nu = self.shifts, w.sigma, w.xi, w.m, w.mu, w.nu
        vector = {
            "hebbian": lambda: rk.Sum(xi[mu + i] * f(m[mu + j]) * (1 + m[mu + k]), mu),
            "pair": lambda: rk.Sum(xi[mu] * rk.Sum(m[nu + i] * f(xi[mu + j] @ inner @ xi[nu] / rk.N), nu), mu),
            "ramp": lambda: rk.Sum(xi[mu + i] * f(m[mu]) * (mu + 1) / 4, mu),
            "single": lambda: xi[i] * f(xi[j] @ inner @ sigma / rk.N),
            "decay": lambda: sigma * f(sigma @ inner @ sigma / rk.N),
            "field": lambda: w.eta * f(rk.Sum(m[mu] * m[mu + i], mu) + rk.t),
            "uniform": lambda: sigma.map(lambda _: 1) * f(sigma.sum() / rk.N),
            "gradient": lambda: rk.grad(
                rk.N * rk.Sum(f(m[mu + i]) * m[mu], mu) * f(sigma @ inner @ sigma / rk.N), sigma
            ),
            "map": lambda: (inner @ sigma + m[i] * xi[j]).map(f),
            "maps": lambda: rk.Sum((xi[mu + i] * m[mu] + sigma).map(f), mu),
            "map gradient": lambda: rk.grad(w.eta @ (inner @ sigma + m[i] * sigma).map(f), sigma),
        }[self.kind]()
        return self.weight * outer @ vector / 2

    def computed(self, w, sigma, t):
        f = functools.partial(FUNCTIONS[self.function], np)
        n, p, xi, eta = w.size, w.count, w.arrays["xi"], w.arrays["eta"]
        outer, inner = (
            functools.reduce(operator.matmul, [w.arrays[x] for x in word], np.eye(n))
            for word in (self.word, self.inner_word)
        )
        (i, j, k), m = self.shifts, xi @ sigma / n

        def at(array, shift):
            return np.roll(array, -shift, axis=0)

        def gradient(scalar):  # by the complex step, which is exact to rounding
            return np.array([scalar(sigma + 1e-30j * e, xi @ (sigma + 1e-30j * e) / n).imag * 1e30 for e in np.eye(n)])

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


CLOSING = ["hebbian", "pair", "ramp", "single", "decay", "field", "uniform", "gradient"]
SITEWISE = ["map", "maps", "map gradient"]


@dataclass(frozen=True)
class Drawn:
    terms: tuple[Term, ...]
    count: int
    symbolic: bool
    size: int
    # The multiplier stands in front of (1 + this word)·σ, if there is one.
    constrained: str | None

    @functools.cached_property
    def world(self):
        return World(self.count, self.size, seed=self.size, symbolic=self.symbolic)

    @functools.cached_property
    def model(self):
        w = self.world
        rate = sum(term.written(w) for term in self.terms)
        if self.constrained is not None:
            rate -= rk.Multiplier("g", w.sigma) * (w.sigma + sum(getattr(w, x) @ w.sigma for x in self.constrained) / 4)
        return rk.Dynamics({w.sigma: rate})

    @property
    def arguments(self):
        """The keywords that run the model on the world's arrays."""
        count = {"p": self.count} if any(symbol.name == "p" for symbol in parameters_of(*self.model.written)) else {}
        return {"disorder": self.world.disorder(self.model), **count}

    def drift(self, sigma, t):
        """dσ/dt and the multiplier."""
        rate = sum(term.computed(self.world, sigma, t) for term in self.terms)
        if self.constrained is None:
            return rate, 0
        direction = sigma + sum(self.world.arrays[x] @ sigma for x in self.constrained) / 4
        g = sigma @ rate / (sigma @ direction)
        return rate - g * direction, g


@st.composite
def models(draw, kinds=CLOSING):
    letters = draw(st.sampled_from(["A", "J", "AB", "AJ", "ABJ"]))
    shift = st.integers(-3, 3)
    term = st.builds(
        Term,
        st.sampled_from(kinds),
        st.sampled_from([-2, -1, 1, 3]),
        st.text(letters, max_size=2),
        st.text(letters, max_size=2),
        st.sampled_from(list(FUNCTIONS)),
        st.tuples(shift, shift, shift),
    )
    return Drawn(
        tuple(draw(st.lists(term, min_size=1, max_size=3))),
        draw(st.integers(1, 4)),
        draw(st.booleans()),
        draw(st.sampled_from([3, 6, 11, 19])),
        draw(st.none() | st.text(letters, max_size=1)),
    )
