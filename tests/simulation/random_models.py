"""Seeded random models, each in the language and as NumPy rates for a SciPy solution that knows where the drives are.

A model is drawn in units in which its state and its rates are about 1. The language gets it in other units of both.
"""

import bisect
import itertools
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.special
import sympy as sp
from scipy.integrate import solve_ivp

import replicatk as rk

SIZE, PATTERNS = 12, 3
NAMES = ("exp", "log", "sin", "cos", "tanh", "cosh")
SYMPY = SimpleNamespace(**{name: getattr(sp, name) for name in NAMES}, erf=sp.erf, step=sp.Heaviside, mod=sp.Mod)
SYMPY.max, SYMPY.abs = sp.Max, sp.Abs
NUMPY = SimpleNamespace(**{name: getattr(np, name) for name in NAMES}, erf=scipy.special.erf, mod=np.mod)
NUMPY.max, NUMPY.abs, NUMPY.step = np.maximum, np.abs, lambda u: np.heaviside(u, 0.5)

MAPS = {
    "tanh": lambda f, u: f.tanh(u),
    "erf": lambda f, u: f.erf(u),
    "sine": lambda f, u: f.sin(u),
    "sigmoid": lambda f, u: 2 / (1 + f.exp(-2 * u)) - 1,
    "softplus": lambda f, u: f.log(1 + f.exp(u)) / 2,
    "rectifier": lambda f, u: f.max(u, 0) * 0.7,
    "rational": lambda f, u: u / (1 + u**2),
    "softsign": lambda f, u: u / (1 + f.abs(u)),
}


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def between(rng, low, high):
    """Evenly in the logarithm, with three digits, as people write numbers."""
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")


def random_drive(rng, end):
    """Its name, the drive as a function of time, and where a solver must stop. Pulses have an area near 1."""
    at, w, period = between(rng, end / 8, end * 0.8), between(rng, 1e-4, 0.1), between(rng, end / 12, end / 3)
    around = np.outer([-1, 1], w * 3.0 ** np.arange(9)).ravel()
    laps, turn = period * np.arange(-1, 14), 2 * np.pi / period
    train = np.add.outer(laps + at % period, around[abs(around) < period / 2]).ravel()
    rising = np.arcsin(1 - w) / turn
    drives = {
        "step": (lambda f, t: f.step(t - at), [at]),
        "box": (lambda f, t: (f.step(t - at) - f.step(t - at - w)) / w, [at, at + w]),
        "ramp": (lambda f, t: f.max(t - at, 0) / end, [at]),
        "gaussian": (lambda f, t: f.exp(-(((t - at) / w) ** 2)) / w, at + around),
        "lorentzian": (lambda f, t: 0.3 * w / (w**2 + (t - at) ** 2), at + around),
        "sech": (lambda f, t: 0.5 / w / f.cosh((t - at) / w) ** 2, at + around),
        "log-normal": (lambda f, t: f.exp(-((at / w * f.log((t + 1) / (at + 1))) ** 2)) / w, at + around),
        "two edges": (lambda f, t: (f.tanh((t - at) / w) - f.tanh((t - at) / w - 3)) / (6 * w), at + around),
        "logistic": (lambda f, t: 1 / (1 + f.exp(-(t - at) / w)), at + around),
        "decay": (lambda f, t: f.step(t - at) * f.exp(-f.abs(t - at) / w) / w, [at, *(at + around)]),
        "train": (lambda f, t: f.exp((f.cos(turn * (t - at)) - 1) / (turn * w) ** 2) * 0.2 / w, train),
        "square wave": (lambda f, t: f.step(w - f.mod(t, period)) * 0.5 / w, [*laps, *(laps + w)]),
        "threshold": (lambda f, t: f.step(f.sin(turn * t) - 1 + w), [*(laps + rising), *(laps + period / 2 - rising)]),
        "wave": (lambda f, t: f.cos(10 * turn * t), []),
        "chirp": (lambda f, t: f.sin(turn * t**2), []),
    }
    name = pick(rng, drives)
    return name, *drives[name]


class Kernel(NamedTuple):
    """The memory is Re Σ weights·z at the present, with dz/dt = signal − rates·z, plus what a delay gives."""

    name: str
    formula: object
    rates: np.ndarray
    weights: np.ndarray
    delay: float = 0.0
    delayed_weights: np.ndarray = np.zeros(1)
    delayed_signal: float = 0.0


def random_kernel(rng):
    tau, delay, turn, one = between(rng, 1e-4, 5), between(rng, 0.1, 3), between(rng, 0.5, 8), np.ones(1)
    power = between(rng, 1.2, 2.5)
    # (1 + t)^−a = ∫ s^a e^−s e^−st dln s / Γ(a), by the trapezoidal rule, whose error falls exponentially.
    s = np.exp(np.arange(-27, 3.8, 0.25))
    spectrum = 0.25 * s**power * np.exp(-s) / scipy.special.gamma(power)
    kernels = [
        Kernel("exponential", lambda t: sp.exp(-t / tau) / tau, one / tau, one / tau),
        Kernel("ringing", lambda t: sp.exp(-t / delay) * sp.cos(turn * t), one / delay + 1j * turn, one),
        Kernel("power law", lambda t: (1 + t) ** -power, s, spectrum),
        Kernel("delay", lambda t: sp.DiracDelta(t - delay), one, 0 * one, delay, delayed_signal=1),
        Kernel("box", lambda t: sp.Heaviside(delay - t) / delay, 0 * one, one / delay, delay, -one / delay),
        Kernel(
            "late", lambda t: sp.Heaviside(t - delay) * sp.exp((delay - t) / 2) / 2, one / 2, 0 * one, delay, one / 2
        ),
    ]
    return pick(rng, kernels)


class RandomModel:
    """dx/dt = −x + a sequence of patterns, and any of: a network, a drive, a memory, and something stiff."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.end = between(rng, 4, 40)
        self.unit = pick(rng, [1, 1, 10.0 ** int(rng.integers(-12, 7))])
        self.time_unit = pick(rng, [1, 1, 10.0 ** int(rng.integers(-6, 5))])
        self.times = pick(rng, [np.array([self.end]), np.linspace(0, self.end, 5), np.linspace(0, self.end, 101)])
        self.map, self.gain = pick(rng, MAPS), between(rng, 0.5, 2.5)
        self.network = pick(rng, [None, None, "linear", *rng.choice(list(MAPS), 2)])
        self.drive = random_drive(rng, self.end) if rng.random() < 0.75 else None
        self.clock = pick(rng, ["t", "t", "hidden", "overlap"]) if self.drive else "t"
        self.kernel = random_kernel(rng) if rng.random() < 0.4 else None
        self.feedback = between(rng, 0.3, 2) * pick(rng, [-1, -1, 0.5])
        self.place = pick(rng, ["force", "force", "decay", "signal" if self.kernel else "force"])
        self.stiff = pick(rng, [None, None, None, "hidden", "norm", "follower", "sites"])
        self.stiffness = between(rng, 10, 1e7)
        self.patterns = rng.choice([-1.0, 1.0], (PATTERNS, SIZE))
        self.matrix = np.triu(rng.standard_normal((SIZE, SIZE)), 1) / np.sqrt(SIZE)
        self.matrix += self.matrix.T
        self.spread = self.stiffness ** rng.uniform(-1, 0, SIZE)
        starts_at_rest = self.drive and self.place == "force" and rng.random() < 0.25
        self.start = (0.6 * self.patterns[0] + 0.5 * rng.standard_normal(SIZE)) * (not starts_at_rest)

    def __repr__(self):
        parts = [self.map, f"network {self.network}", f"units {self.unit:g} and {self.time_unit:g}", f"end {self.end}"]
        if self.drive:
            parts.append(f"{self.drive[0]} of {self.clock} in the {self.place}")
        if self.kernel:
            parts.append(f"kernel {self.kernel.name}")
        if self.stiff:
            parts.append(f"stiff {self.stiff} {self.stiffness:g}")
        return ", ".join(parts)

    @property
    def has_theory(self):
        """Whether the sample's overlaps close, which a function of each site prevents."""
        return self.network in (None, "linear") and self.stiff != "sites"

    def arguments(self, temperature=0):
        """The model and the keywords for `rk.simulate` or `rk.evolve`. The temperature is in the model's own units."""
        vector, xi = rk.Vector("x"), rk.Patterns("xi", count=PATTERNS)
        x, overlap, mu = vector / self.unit, rk.overlap("m", xi, vector), xi.index("mu")
        m = [overlap[k] / self.unit for k in range(PATTERNS)]
        rates, initial, disorder = {}, {vector: self.unit * self.start}, {xi: self.patterns}

        clock = rk.t / self.time_unit
        if self.clock == "hidden":
            clock = rk.Hidden("c")
            rates[clock], initial[clock] = 1, 0
        elif self.clock == "overlap":
            hand = rk.Vector("hand")
            clock, rates[hand], initial[hand] = xi[0] @ hand / rk.N, xi[0], np.zeros(SIZE)
        drive = self.drive[1](SYMPY, clock) if self.drive else 0

        rate = rk.Sum(xi[mu + 1] * MAPS[self.map](SYMPY, self.gain * overlap[mu] / self.unit), mu) - x
        if self.place == "force":
            rate += drive * xi[1]
        elif self.place == "decay":
            rate -= drive * x
        if self.network:
            matrix = rk.RandomMatrix("J", "symmetric")
            disorder[matrix] = self.matrix
            output = x if self.network == "linear" else vector.map(lambda u: MAPS[self.network](SYMPY, u / self.unit))
            rate += 0.4 * (matrix @ output)
        if self.kernel:
            signal = m[0] + drive if self.place == "signal" else m[0]
            kernel = self.kernel.formula(rk.t / self.time_unit) / self.time_unit
            rate += self.feedback * rk.delayed(signal, kernel) * xi[0]

        if self.stiff == "hidden":
            hidden = rk.Hidden("h")
            rates[hidden], initial[hidden] = self.stiffness * (sp.tanh(m[1]) - hidden), 0
            rate -= hidden * xi[2]
        elif self.stiff == "norm":
            rate -= self.stiffness * (x @ x / rk.N - 1) * x
        elif self.stiff:
            follower, lag = rk.Vector("y"), x - rk.Vector("y")
            if self.stiff == "sites":
                spread = rk.RandomVector("k")
                disorder[spread], lag = self.spread, lag.map(lambda u, k: k * u, spread)
            rates[follower], initial[follower] = self.stiffness * lag, np.zeros(SIZE)
            rate -= follower / 2

        rates = {key: value / self.time_unit for key, value in {vector: self.unit * rate, **rates}.items()}
        heat = {key: 0 for key in rates if isinstance(key, rk.Vector)}
        heat[vector] = temperature * self.unit**2 / self.time_unit
        keywords = {"t": self.times * self.time_unit, "initial": initial, "disorder": disorder}
        return rk.Dynamics(rates, temperature=heat if temperature else 0), keywords

    def _drive(self, time):
        with np.errstate(over="ignore", under="ignore"):
            return self.drive[1](NUMPY, time) if self.drive else 0.0

    def _signal(self, time, state):
        return self.patterns[0] @ state[:SIZE] / SIZE + (self._drive(time) if self.place == "signal" else 0)

    def _rates(self, time, state, past):
        """The state is x, a stiff vector or number, and the real and imaginary parts of the kernel's filters."""
        x, fast, filters = state[:SIZE], state[SIZE : 2 * SIZE], np.ascontiguousarray(state[2 * SIZE :]).view(complex)
        m, fast_rate, filter_rate = self.patterns @ x / SIZE, np.zeros(SIZE), np.zeros(0)
        rate = MAPS[self.map](NUMPY, self.gain * m) @ np.roll(self.patterns, -1, 0) - x
        if self.place != "signal":
            rate += self._drive(time) * (self.patterns[1] if self.place == "force" else -x)
        if self.network:
            rate += 0.4 * self.matrix @ (x if self.network == "linear" else MAPS[self.network](NUMPY, x))
        if kernel := self.kernel:
            memory = (kernel.weights @ filters).real
            if kernel.delay and time > kernel.delay:
                then = past(time - kernel.delay)
                memory += kernel.delayed_weights[0] * then[2 * SIZE]
                memory += kernel.delayed_signal * self._signal(time - kernel.delay, then)
            rate += self.feedback * memory * self.patterns[0]
            filter_rate = (self._signal(time, state) - kernel.rates * filters).view(float)
        if self.stiff == "hidden":
            fast_rate[0] = self.stiffness * (np.tanh(m[1]) - fast[0])
            rate -= fast[0] * self.patterns[2]
        elif self.stiff == "norm":
            rate -= self.stiffness * (x @ x / SIZE - 1) * x
        elif self.stiff:
            fast_rate = self.stiffness * (self.spread if self.stiff == "sites" else 1) * (x - fast)
            rate -= fast / 2
        return np.concatenate([rate, fast_rate, filter_rate])

    def overlaps(self, tolerance=1e-12):
        """By SciPy, from each turn of the drive or its echo to the next, in the units that the language gets."""
        stops = np.array([0, *(self.drive[2] if self.drive else [])])
        if self.kernel and self.kernel.delay:
            stops = np.add.outer(stops[stops >= 0], np.arange(0, self.end, self.kernel.delay)).ravel()
        stops = np.unique([0, self.end, *stops[(stops > 0) & (stops < self.end)].round(13)])
        pieces = []

        def past(time):
            return pieces[min(bisect.bisect_right(stops, time), len(pieces)) - 1](time)

        state = np.concatenate([self.start, np.zeros(SIZE + (2 * len(self.kernel.rates) if self.kernel else 0))])
        fastest = max(self.stiffness if self.stiff else 0, abs(self.kernel.rates).max() if self.kernel else 0)
        for low, high in itertools.pairwise(stops):
            inset = min(2e-13, (high - low) / 2)  # a piece sees only its own side of a jump

            def rates(time, state, low=low + inset, high=high - inset):
                return self._rates(min(max(time, low), high), state, past)

            method = "LSODA" if fastest > 100 else "DOP853"
            piece = solve_ivp(
                rates, (low, high), state, method, rtol=tolerance, atol=tolerance / 100, dense_output=True
            )
            assert piece.success
            state = piece.y[:, -1]
            pieces.append(piece.sol)
        return np.array([self.patterns @ past(time)[:SIZE] for time in self.times]) * self.unit / SIZE
