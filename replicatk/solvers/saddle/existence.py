"""The parameter values at which the free energy exists."""

import functools
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import logsumexp

from replicatk.codegen.statics.integrands import Integrands
from replicatk.language.nodes import family_of
from replicatk.language.symbols import N, T, n
from replicatk.solvers.saddle.system import STANDARD, System, evaluated

_TILTS = np.concatenate([sign * np.geomspace(1e-3, 1e5, 161) for sign in (1, -1)])


def obstacle(system: System, p: np.ndarray) -> str | None:
    """Why ln⟨⟨Zⁿ⟩⟩ is not of order N for this row of parameters, or None if it is."""
    return _of_patterns(system, p) or _of_the_sphere(system, p) or _of_gaussian_entries(system, p)


def _of_patterns(system: System, p: np.ndarray) -> str | None:
    values = dict(zip(system.parameters, p, strict=True))
    for potential in system.ansatz.hamiltonian.terms.potentials:
        load = float(potential.load.xreplace(values))
        if load < 0:
            return f"the count of `{potential.family}` is negative. Check its parameters."
        if load == 0:
            continue
        if potential.is_hard and values[n] < 0:
            return f"at n < 0 a sample without states has infinite weight, so `{potential.potential}` needs n ≥ 0."
        if values[n] > 0 and _gain(system, potential.family, potential.summand / N, potential.OVERLAP, p).max() > 0:
            return (
                f"at n = {values[n]:g} and T = {values[T]:g} every pattern of `{potential.family}` gains more by "
                f"condensing, through `{potential.summand}`, than that costs, so ln⟨⟨Zⁿ⟩⟩ grows as N². Lower n."
            )
    return None


def _of_the_sphere(system: System, p: np.ndarray) -> str | None:
    if (h := system.ansatz.hamiltonian).spins.values:
        return None
    on_few, on_fewer = evaluated(_localised(system), p[None])[0]
    if on_fewer < min(2 * on_few, -1e3):
        return f"the energy `{h.site_energy}` has no lower bound, as the spins gather on a few sites. Confine them."
    return None


def _of_gaussian_entries(system: System, p: np.ndarray) -> str | None:
    h, values = system.ansatz.hamiltonian, dict(zip(system.parameters, p, strict=True))
    for average in (average for average in h.averages if values[n] > 0 and average.symbol in system.unknowns):
        family: Any = family_of(base := average.product.left)
        if getattr(family, "values", None) == () and not family.is_frozen and average.product.right == h.spins:
            others = h.site_energy.free_symbols - {average.symbol, *values}
            alone = h.site_energy.xreplace(dict.fromkeys(others, sp.S.Zero))
            gains = _gain(system, family, alone, average.symbol, p).reshape(2, -1)
            if (gains[:, -1] > np.maximum(gains[:, -2], 0)).any():
                return (
                    f"at n > 0 the Gaussian `{base}` can grow along the spins and gain without bound through "
                    f"`{alone}`, so ⟨⟨Zⁿ⟩⟩ is infinite. Use n ≤ 0, `frozen=True`, or patterns with listed `values`."
                )
    return None


@functools.lru_cache(maxsize=64)
def _localised(system: System) -> Integrands:
    """The lowest energy with the whole length of spherical spins on one site in 10⁴, and on one in 10⁸."""
    h = system.ansatz.hamiltonian
    ones = dict.fromkeys(h.entries, sp.S.One)

    def energy(s: int) -> sp.Expr:
        there, elsewhere = (
            {a.symbol: a.function.xreplace(ones | {h.spin: sp.S(x)}) for a in h.averages} for x in (s, 0)
        )
        return h.site_energy.xreplace({x: elsewhere[x] + there[x] / s**2 for x in there})

    return Integrands(system.parameters, [sp.Min(energy(s), energy(-s), evaluate=False) for s in (10**2, 10**4)])


@functools.lru_cache(maxsize=256)
def _energy_code(system: System, energy: sp.Expr, overlap: sp.Symbol) -> Integrands:
    """The energy of an overlap of order 1, at a size so large that nothing else is left of it."""
    excess = energy if energy.has(sp.oo) else energy - energy.xreplace({overlap: sp.S.Zero})
    return Integrands([overlap, *system.parameters], [excess.xreplace({N: sp.Integer(10**16)})])


def _gain(system: System, family: Any, energy: sp.Expr, overlap: sp.Symbol, p: np.ndarray) -> np.ndarray:
    """−nβ·energy(m) − I(m) along the overlaps m that a tilt exp(k ξ s) of one pattern gives. I is its rate function."""
    values = dict(zip(system.parameters, p, strict=True))
    spins = [float(s.xreplace(values)) for s in system.ansatz.hamiltonian.spins.values] or [1.0]
    k = np.outer(spins, _TILTS)
    if family.values:
        entries = np.array([float(value.xreplace(values)) for value in family.values])
        generating = logsumexp(k[..., None] * entries, axis=-1)
        mean = np.exp(k[..., None] * entries - generating[..., None]) @ entries
        cost = k * mean - generating + np.log(len(entries))
    else:
        mean, cost = k, k * k / 2
    with np.errstate(all="ignore"):
        (energies,) = STANDARD.call(_energy_code(system, energy, overlap).function, np.array(spins)[:, None] * mean, *p)
        return np.nan_to_num(-values[n] / p[0] * energies - cost, nan=-np.inf).max(axis=0) - 1e-13
