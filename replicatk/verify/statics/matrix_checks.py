"""The theory of several vectors, real spins and teachers: against two explicit replicas, and against samples."""

import functools
import random
import warnings
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.errors import InvalidInput, NoSolution, SamplingWarning, UnsupportedModel
from replicatk.language.symbols import N, T, parameters_of
from replicatk.replica.action import replicate
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.simulation.equilibrium.monte_carlo import monte_carlo
from replicatk.simulation.minimum.minimize import minimize
from replicatk.solvers.solution import Solution
from replicatk.solvers.solve import solve
from replicatk.verify.statics.case import WARM
from replicatk.verify.statics.two_replicas import TwoReplicas, overlaps_of
from replicatk.verify.subject import NotApplicable, NoValue, Subject, allowed_value

# The Sobol points of a pattern's fields, and what they and the grids of the spins leave where a potential has corners.
_DRAWS, _TOLERANCE = 2**15, 6e-3
# The size and the number of the samples. A mean may miss by this many standard errors, and by this many times 1/N.
_SITES, _SAMPLES, _ERRORS, _FINITE_SIZE = 200, 24, 5, 4
# At a high temperature, so many sweeps are far beyond the time of relaxation.
_SWEEPS = 256
# f is stationary in the overlaps, so f/T is held to this share of their tolerance.
_SHARE_FOR_F = 0.1


def _parameters(subject: Subject[Hamiltonian]) -> tuple[dict[sp.Symbol, float], float]:
    """Typical values, which can be probabilities too, and a temperature that each attempt doubles."""
    rng = random.Random(repr([subject.seed, subject.attempt]))
    symbols = sorted(parameters_of(subject.model.expr, T) - {N}, key=str)
    subject.values = {x.name: allowed_value(Fraction(rng.randint(30, 80), 100), [x]) for x in symbols}
    subject.values |= {T.name: WARM, **subject.fixed}
    subject.values[T.name] = (subject.values[T.name] or 1) * 2**subject.attempt
    return {symbol: float(subject.values[symbol.name]) for symbol in symbols}, float(subject.values[T.name])


def _symmetric(h: Hamiltonian, parameters: dict[sp.Symbol, float], n: float) -> Solution:
    try:
        return solve(replicate(h).ansatz(), n=n, params=parameters)
    except (NoSolution, UnsupportedModel):
        raise NoValue from None


def _order_parameters(solution: Solution) -> dict[sp.Basic, float]:
    h, found = solution.ansatz.hamiltonian, dict[sp.Basic, float]()
    for species in h.species:
        block = np.ix_(*[[h.vectors.index(vector) for vector in species.vectors]] * 2)
        for symbols, values in ((species.overlaps, solution.q), (species.self_overlaps, solution.q_diag)):
            found |= dict(zip(symbols, np.atleast_2d(values)[block].ravel().tolist(), strict=True))
        found |= {average.symbol: float(solution[average.symbol]) for average in species.averages}
    return {symbol: found[symbol] for species in h.species for symbol in overlaps_of(species)}


def two_replicas(subject: Subject[Hamiltonian]) -> str:
    __tracebackhide__ = True
    h = subject.model
    if any(channel.is_hard and channel.energy.has(sp.Eq, sp.Ne) for channel in h.patterns):
        raise NotApplicable("no random point meets a constraint that is an equation")
    parameters, temperature = _parameters(subject)
    solution = _symmetric(h, parameters, n=2)
    overlaps = _order_parameters(solution)
    draws = _DRAWS * 4 ** (subject.nodes(2) - 2)  # Sobol's points come in powers of 2
    f, returned = TwoReplicas(h, parameters, temperature, overlaps, draws).traced()
    subject.agree("f at n = 2", solution.f, f, _SHARE_FOR_F * _TOLERANCE * temperature)
    for symbol, value in overlaps.items():
        subject.agree(f"`{symbol}` at n = 2", value, returned[symbol], _TOLERANCE)
    return f"f and the order parameters against the sum over two replicas, at T = {temperature:g}, to {_TOLERANCE:.0e}"


def _against_samples(subject: Subject[Hamiltonian], solution: Solution, simulate: Callable[..., xr.Dataset]) -> None:
    """The energy, and the overlap of each vector with itself and with its teachers, which no symmetry may cancel."""
    __tracebackhide__ = True
    h = subject.model
    values, observe, expected = _order_parameters(solution), {}, {"energy": solution.energy}
    for species in h.species:
        for k, vector in enumerate(species.vectors):
            observe[name := f"norm of {vector.name}"] = vector.written @ vector.written / vector.size
            expected[name] = float(species.self_overlaps[k, k].xreplace(values))
            for teacher in species.teachers:
                name = f"squared overlap of {vector.name} with {teacher.name}"
                observe[name] = (vector.written @ teacher.written / vector.size) ** 2
                expected[name] = values[species.average_of(vector.function * teacher.function).symbol] ** 2
    parameters = {name: x for name, x in solution.parameters.items() if name not in ("T", "n")}
    try:
        with warnings.catch_warnings(action="error", category=SamplingWarning):
            found = simulate(
                h,
                N=_SITES,
                T=solution.parameters["T"],
                samples=_SAMPLES,
                rng=subject.seed,
                observe=observe,
                progress=False,
                params=parameters,
            )
    except (SamplingWarning, NoSolution, InvalidInput):
        raise NoValue from None
    for name, value in expected.items():
        allowed = _ERRORS * float(found[f"{name}_error"]) / max(1, abs(value)) + _FINITE_SIZE / _SITES
        subject.agree(f"the {name}", value, float(found[name]), allowed)


def minimisation(subject: Subject[Hamiltonian]) -> str:
    """Only a convex energy is sure to be minimised."""
    __tracebackhide__ = True
    h = subject.model
    if h.couplings or h.expr.has(T) or any(x.values or x.is_spherical for own in h.species for x in own.variables):
        raise NotApplicable("only a convex energy of real spins, without T in it, is sure to be minimised")
    parameters, _ = _parameters(subject)
    subject.values[T.name] = Fraction(0)
    solution = _symmetric(h, parameters | {T: 0.0}, n=0)

    def convex_minimum(h: Hamiltonian, **options: object) -> xr.Dataset:
        found = minimize(h, **options)  # type: ignore[arg-type]
        if not found["is_global"]:
            raise NotApplicable("the energy is not convex, so its minimum may be missed")
        return found

    _against_samples(subject, solution, convex_minimum)
    return f"the theory at T = 0 against the minima of {_SAMPLES} samples of N = {_SITES}, to {_ERRORS} errors"


def sampling(subject: Subject[Hamiltonian]) -> str:
    __tracebackhide__ = True
    if subject.model.constraints is not None:
        raise NotApplicable("no temperature is high enough to make a short run under hard constraints reliable")
    parameters, temperature = _parameters(subject)
    solution = _symmetric(subject.model, parameters, n=0)
    if not solution.stable:
        raise NoValue
    _against_samples(subject, solution, functools.partial(monte_carlo, sweeps=_SWEEPS, tempering=False))
    return f"the theory against Monte Carlo at N = {_SITES} and T = {temperature:g}, to {_ERRORS} errors"
