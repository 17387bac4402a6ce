"""The parameter values at which the free energy exists."""

import functools
from collections.abc import Callable

import numpy as np
import sympy as sp
from scipy.special import logsumexp

from replicatk.codegen.statics.functions import RowFunction
from replicatk.language.nodes import family_of
from replicatk.language.symbols import N, RandomSymbol
from replicatk.semantics.channels import PatternChannel, SiteAverage
from replicatk.semantics.laws import law_of
from replicatk.solvers.saddle.system import SaddleSystem

# The strengths k of the tilts exp(k ξ s) that are tried on one pattern.
_TILTS = np.concatenate([sign * np.geomspace(1e-3, 1e5, 161) for sign in (1, -1)])

# For a row of parameters, the reason why ln⟨⟨Zⁿ⟩⟩ is not of order N, if there is one.
Test = Callable[[np.ndarray], str | None]


def obstacle(system: SaddleSystem, p: np.ndarray) -> str | None:
    """Why ln⟨⟨Zⁿ⟩⟩ is not of order N for this row of parameters, or None if it is."""
    for test in tests_of(system):
        if reason := test(p):
            return reason
    return None


def obstructed(system: SaddleSystem, p: np.ndarray) -> np.ndarray:
    """Whether there is an obstacle, for each of some rows of parameters."""
    if not tests_of(system):
        return np.zeros(len(p), dtype=bool)
    return np.array([obstacle(system, row) is not None for row in p], dtype=bool)


@functools.singledispatch
@functools.lru_cache(maxsize=256)
def tests_of(system: SaddleSystem) -> list[Test]:
    """Those for one vector of spins. Another kind of system registers its own."""
    h = system.ansatz.hamiltonian
    tests = [_of_patterns(system, channel) for channel in h.patterns]
    if h.sites.is_spherical:
        tests.append(_of_the_sphere(system))
    for average in (x for x in h.averages if x.symbol in system.unknowns and x.product.right == h.spins):
        family = family_of(average.product.left)
        if isinstance(family, RandomSymbol) and not family.values and not family.is_frozen:
            tests.append(_of_a_gaussian_entry(system, average, family))
    return tests


def _of_patterns(system: SaddleSystem, patterns: PatternChannel) -> Test:
    size = RowFunction.of(system.parameters, [patterns.size])

    def test(p: np.ndarray) -> str | None:
        (load,), (temperature, n) = size.at(p), p[:2]
        if load < 0:
            return f"the count of `{patterns.family}` is negative. Check its parameters."
        if load > 0 and n < 0 and patterns.is_hard:
            return f"at n < 0 a sample without states has infinite weight, so `{patterns.energy}` needs n ≥ 0."
        if load > 0 and n > 0 and _gain(system, patterns.family, patterns.summand / N, patterns.OVERLAP, p).max() > 0:
            return (
                f"at n = {n:g} and T = {temperature:g} every pattern of `{patterns.family}` gains more by "
                f"condensing, through `{patterns.summand}`, than that costs, so ln⟨⟨Zⁿ⟩⟩ grows as N². Lower n."
            )
        return None

    return test


def _of_the_sphere(system: SaddleSystem) -> Test:
    """It compares the lowest energy with the whole length of the spins on one site in 10⁴, and on one in 10⁸."""
    h = system.ansatz.hamiltonian
    ones = dict.fromkeys(h.sites.disorder, sp.S.One)

    def energy(s: int) -> sp.Expr:
        there, elsewhere = (
            {a.symbol: a.function.xreplace(ones | {h.sites.variable: sp.S(x)}) for a in h.averages} for x in (s, 0)
        )
        return h.site_energy.xreplace({x: elsewhere[x] + there[x] / s**2 for x in there})

    lowest = RowFunction.of(system.parameters, [sp.Min(energy(s), energy(-s), evaluate=False) for s in (10**2, 10**4)])

    def test(p: np.ndarray) -> str | None:
        on_few, on_fewer = lowest.at(p)
        if on_fewer < min(2 * on_few, -1e3):
            return f"the energy `{h.site_energy}` has no lower bound, as the spins gather on a few sites. Confine them."
        return None

    return test


def _of_a_gaussian_entry(system: SaddleSystem, average: SiteAverage, family: RandomSymbol) -> Test:
    energy = system.ansatz.hamiltonian.site_energy
    others = energy.free_symbols - {average.symbol, *system.parameters}
    alone = energy.xreplace(dict.fromkeys(others, sp.S.Zero))

    def test(p: np.ndarray) -> str | None:
        if p[1] <= 0:
            return None
        gains = _gain(system, family, alone, average.symbol, p).reshape(2, -1)
        if (gains[:, -1] > np.maximum(gains[:, -2], 0)).any():
            return (
                f"at n > 0 the Gaussian `{average.product.left}` can grow along the spins and gain without bound "
                f"through `{alone}`, so ⟨⟨Zⁿ⟩⟩ is infinite. Use n ≤ 0, `frozen=True`, or patterns with listed `values`."
            )
        return None

    return test


@functools.lru_cache(maxsize=256)
def _energy_code(system: SaddleSystem, energy: sp.Expr, overlap: sp.Symbol) -> RowFunction:
    """The energy of an overlap of order 1, at a size so large that nothing else is left of it."""
    excess = energy if energy.has(sp.oo) else energy - energy.xreplace({overlap: sp.S.Zero})
    return RowFunction.of([overlap, *system.parameters], [excess.xreplace({N: sp.Integer(10**16)})])


@np.errstate(all="ignore")
def _gain(system: SaddleSystem, family: RandomSymbol, energy: sp.Expr, overlap: sp.Symbol, p: np.ndarray) -> np.ndarray:
    """−nβ·energy(m) − I(m) along the overlaps m that a tilt exp(k ξ s) of one pattern gives. I is its rate function."""
    values = dict(zip(system.parameters, p.tolist(), strict=True))
    spins = law_of(system.ansatz.hamiltonian.spins, values).values
    spins = spins if len(spins) else np.ones(1)
    k, law = np.outer(spins, _TILTS), law_of(family, values)
    if family.values:
        logs = k[..., None] * law.values + np.log(law.weights)
        generating = logsumexp(logs, axis=-1)
        mean = np.exp(logs - generating[..., None]) @ law.values
        cost = k * mean - generating
    else:
        mean, cost = k, k * k / 2
    arguments = np.column_stack([(spins[:, None] * mean).ravel(), np.tile(p, (k.size, 1))])
    energies = _energy_code(system, energy, overlap)(arguments).reshape(k.shape)
    return np.nan_to_num(-p[1] / p[0] * energies - cost, nan=-np.inf).max(axis=0) - 1e-13
