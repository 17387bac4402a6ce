"""Hamiltonians drawn by Hypothesis. Each is written twice: in the language, and as a plain formula for f[Q]."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import sympy as sp
from hypothesis import strategies as st

import replicatk as rk
from replicatk import N
from replicatk.language.nodes import family_of
from replicatk.replica.nodes import PatternTrace, ReplicaSum, Replicated, SiteTrace

T, LOAD = 1.3, 0.25
POTENTIALS = {
    "quadratic": lambda lib, u: -(u**2) / 8,
    "shifted": lambda lib, u: (u - 1) ** 2 / 4,
    "cosine": lambda lib, u: lib.cos(u) / 2,
}
ENERGIES = {
    "linear": lambda lib, m: m / 2,
    "square": lambda lib, m: -(m**2),
    "mixed": lambda lib, m: lib.sin(m) - m**4 / 9,
}
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


def law(values):
    """Points and probabilities."""
    return (
        (np.array(values, dtype=float), np.full(len(values), 1 / len(values)))
        if values
        else (NODES, WEIGHTS / WEIGHTS.sum())
    )


def log_trace(exponent, replicas, spins, tilted, frozen):
    """E_frozen ln E_tilted Tr exp(exponent(s, tilted, frozen)), state by state."""
    states = np.array(list(itertools.product(spins, repeat=replicas)), dtype=float).T
    logs = [
        np.log(sum(w * np.exp(exponent(states, x, y)).sum() for x, w in zip(*law(tilted), strict=True)))
        for y in law(frozen)[0]
    ]
    return law(frozen)[1] @ logs


def log_gaussian(exponent, Q):
    """ln E exp(Σ exponent(u_a)) for u with the covariance Q."""
    grid = np.stack(np.meshgrid(*[NODES] * len(Q))).reshape(len(Q), -1)
    weights = np.prod(np.meshgrid(*[law(())[1]] * len(Q)), axis=0).ravel()
    return np.log(weights @ np.exp(exponent(np.linalg.cholesky(Q) @ grid).sum(axis=0)))


@dataclass(frozen=True)
class Drawn:
    spins: tuple
    orders: tuple
    potential: str | None
    energy: str
    tilted: tuple
    frozen: tuple

    @functools.cached_property
    def action(self):
        s, xi = rk.Spins("s", self.spins), rk.Patterns("xi", N / 4, values=(-2, 2), condensed=0)
        eta, zeta = (
            rk.RandomVector("eta", self.tilted or None),
            rk.RandomVector("zeta", self.frozen or None, frozen=True),
        )
        H = N * ENERGIES[self.energy](sp, rk.overlap("m", eta, s) / 2) - zeta @ s / 3 + s @ s / 5
        for order in self.orders:
            H += (
                s @ rk.RandomMatrix("J", "symmetric", scale=0.5) @ s / 2
                if order == 2
                else -rk.RandomTensor(f"K{order}", order)(s) / 2
            )
        if self.potential:
            H += rk.Sum(POTENTIALS[self.potential](sp, xi[xi.index()] @ s / (2 * sp.sqrt(N))), xi.index())
        return rk.replicate(rk.Hamiltonian(H))

    def by_formula(self, Q, m, responses):
        """f, with the conjugates at their stationary values. `responses` is the patterns' share of Q̂, over α."""
        energy = functools.partial(ENERGIES[self.energy], np)
        m_hat = -energy((m + 1e-30j) / 2).imag * 1e30 / T
        Q_hat = (
            sum(order * Q ** (order - 1) / 8 for order in self.orders) / T**2
            + LOAD * responses
            - 2 / (5 * T) * np.eye(len(Q))
        )
        phi = (
            sum((Q**order).sum() / 8 for order in self.orders) / (2 * T**2)
            - (energy(m / 2).sum() + np.trace(Q) / 5) / T
        )
        if self.potential:
            phi += LOAD * log_gaussian(lambda u: -POTENTIALS[self.potential](np, u) / T, Q)

        def exponent(s, eta, zeta):
            return ((Q_hat @ s) * s).sum(axis=0) / 2 + eta * m_hat @ s + zeta * s.sum(axis=0) / (3 * T)

        phi += log_trace(exponent, len(Q), self.spins, self.tilted, self.frozen) - (Q_hat * Q).sum() / 2 - m_hat @ m
        return -T * phi / len(Q)

    def derived(self, Q, m, responses):
        """The derived f[Q], read node by node."""
        scaled = (responses - np.eye(len(Q)) / (4 * T)) * (4 * T) ** 2
        tables = {
            "q": Q,
            "q_diag": np.diag(Q),
            "m": m,
            "R": responses,
            "R_diag": np.diag(responses),
            "r": scaled,
            "r_diag": np.diag(scaled),
        }

        def value(expr, known):
            if expr.is_number:
                return float(expr)
            if isinstance(expr, Replicated):
                return known[expr.symbol.name][tuple(known[replica.name] for replica in expr.replicas)]
            if expr.is_Symbol:
                return known[expr.name]
            if isinstance(expr, ReplicaSum):
                return over_replicas(expr.body, [replica.name for replica in expr.replicas], known)
            if isinstance(expr, PatternTrace):
                return log_gaussian(lambda u: value(expr.exponent, known | {expr.field.name: u}), Q)
            if isinstance(expr, SiteTrace):
                spin = {
                    label: Replicated(expr.spin, type(next(iter(expr.single.atoms(Replicated))).replicas[0])(label))
                    for label in "ab"
                }

                def exponent(s, eta, zeta):
                    here = known | {"s": s, "eta": eta, "zeta": zeta}
                    return over_replicas(expr.pair * spin["a"] * spin["b"] / 2, "ab", here) + over_replicas(
                        expr.single, "a", here
                    )

                laws = [family_of(entries[0].details[0]).values for entries in (expr.tilted, expr.frozen)]
                return log_trace(exponent, len(Q), expr.values, *laws)
            arguments = [value(argument, known) for argument in expr.args]
            if expr.is_Add or expr.is_Mul:
                return functools.reduce(np.add if expr.is_Add else np.multiply, arguments)
            return arguments[0] ** arguments[1] if expr.is_Pow else getattr(np, expr.func.__name__)(*arguments)

        def over_replicas(body, labels, known):
            choices = itertools.permutations(range(len(Q)), len(labels))
            return sum(value(body, known | dict(zip(labels, choice, strict=True))) for choice in choices)

        return value(self.action.free_energy, {**tables, "T": T, "n": len(Q)})

    @property
    def square(self):
        return 1 if self.spins == (-1, 1) else 0.6


laws = st.sampled_from([(), (-1, 1), (0, 1, 2)])
hamiltonians = st.builds(
    Drawn,
    st.sampled_from([(-1, 1), (0, 1), (-1, 0, 1), (-1, 0.5, 1)]),
    st.lists(st.sampled_from([2, 3, 4]), unique=True, max_size=2).map(tuple),
    st.none() | st.sampled_from(list(POTENTIALS)),
    st.sampled_from(list(ENERGIES)),
    laws,
    laws,
).filter(lambda drawn: drawn.tilted or drawn.frozen)
