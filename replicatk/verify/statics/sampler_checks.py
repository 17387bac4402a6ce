"""The samplers, against H as it was written at every state of a small sample."""

import itertools
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from replicatk.errors import NoSolution, SamplingWarning
from replicatk.language.functions import corner_arguments
from replicatk.language.symbols import MatrixSymbol, RandomSymbol, T, TensorSymbol, declared
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.simulation.equilibrium.enumeration import enumerate_states
from replicatk.simulation.equilibrium.monte_carlo import monte_carlo
from replicatk.verify.evaluation.arithmetic import FLOATS
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.examples.scope import listed_law
from replicatk.verify.subject import NotApplicable, NoValue, Subject

# About this many states are listed, unless a tensor needs more sites.
_STATES, _MAX_STATES = 250, 5000
# The error of a mean comes from this many runs, so a right sampler misses by this many errors once in a million.
_RUNS, _ERRORS = 32, 6
# They visit each likely state of so few sites many times.
_SWEEPS = 4096
# The rings of two quadratures on a sphere of three sites.
_RINGS = (14, 19)
# With a larger error of those, any sampler would pass.
_USELESS = 0.05
# The difference between them only estimates their error, so it counts this many times.
_SAFETY = 3
# What the order of the sum over the states changes in ln Z.
_ROUNDING = 1e-10


class _States(NamedTuple):
    """A row for each state, with its energy and the logarithm of its term in Z."""

    spins: np.ndarray
    energies: np.ndarray
    logs: np.ndarray

    def means(self) -> dict[str, float]:
        law, size = softmax(self.logs), self.spins.shape[1]
        correlations = (self.spins.T * law) @ self.spins
        return {
            "energy": law[law > 0] @ self.energies[law > 0] / size,
            "magnetization": law @ self.spins.mean(axis=1),
            "magnetization_squared": correlations.mean(),
            "q": np.mean((law @ self.spins) ** 2),
            "q2": np.mean(correlations**2),
        }


class _SmallSample:
    """A few sites, with their disorder and a temperature."""

    def __init__(self, subject: Subject[Hamiltonian]) -> None:
        self._h = subject.model
        values, orders = self._h.spins.values, [x.order for x in declared(TensorSymbol, self._h.expr)]
        self.size = max([int(np.log(_STATES) / np.log(len(values))) if values else 3, 2, *orders])
        if len(values) ** self.size > _MAX_STATES:
            raise NotApplicable(f"N = {self.size} has over {_MAX_STATES} states")
        if not values and self.size > 3:
            raise NotApplicable(f"the sphere is integrated over for three sites, and a tensor needs {self.size}")
        sample = subject.example(self.size, 2, FLOATS)
        self._sample: Explicit = sample.changed({T.name: sample[T] or 1.0})
        disorder = subject.disorder(sample, declared(RandomSymbol | MatrixSymbol | TensorSymbol, self._h.expr))
        self.params = subject.parameters(self._h.expr) | {T: self._sample[T]}
        self.disorder = disorder or None

    def _weighed(self, spins: np.ndarray, log_weights: np.ndarray) -> _States:
        energies = np.array([self._sample.changed({self._h.spins: state})(self._h.expr) for state in spins])
        logs = log_weights - energies / self._sample[T]
        if not np.isfinite(logsumexp(logs)):
            raise NoValue
        return _States(spins, energies, logs)

    def listed(self) -> _States:
        choices = itertools.product(listed_law(self._h.spins, self._sample), repeat=self.size)
        spins, weights = np.moveaxis(np.array(list(choices)), -1, 0)
        return self._weighed(spins, np.log(weights).sum(axis=1))

    def on_the_sphere(self, rings: int) -> _States:
        """Gauss-Legendre nodes in the height, and evenly spaced ones around each ring."""
        heights, weights = np.polynomial.legendre.leggauss(rings)
        angles, radii = np.pi * (np.arange(2 * rings) + 0.3) / rings, np.sqrt(1 - heights**2)
        spins = [(r * np.cos(x), r * np.sin(x), z) for r, z in zip(radii, heights, strict=True) for x in angles]
        return self._weighed(np.sqrt(3) * np.array(spins), np.log(weights).repeat(len(angles)))


def enumeration(subject: Subject[Hamiltonian]) -> str:
    if not subject.model.spins.values:
        raise NotApplicable("spherical spins have no states to list")
    sample = _SmallSample(subject)
    log_z = logsumexp(sample.listed().logs)
    found = enumerate_states(
        subject.model, N=sample.size, disorder=sample.disorder, params=sample.params, progress=False
    )
    subject.agree("ln Z", found["log_z"].item(), log_z, _ROUNDING)
    return f"ln Z from the samplers' code against H at each state of N = {sample.size}"


def sampling(subject: Subject[Hamiltonian]) -> str:
    sample = _SmallSample(subject)
    if subject.model.spins.values:
        rough = exact = sample.listed().means()
    else:
        finer = 2 if corner_arguments(subject.model.expr) else 1
        rough, exact = (sample.on_the_sphere(finer * rings).means() for rings in _RINGS)
    # The two quadratures can agree by chance in one mean, but not in all.
    quadrature = _SAFETY * max(abs(exact[name] - rough[name]) / max(1, abs(exact[name])) for name in exact)
    try:
        with warnings.catch_warnings(action="ignore", category=SamplingWarning):
            found = monte_carlo(
                subject.model,
                samples=_RUNS,
                sweeps=_SWEEPS,
                rng=subject.seed,
                N=sample.size,
                disorder=sample.disorder,
                params=sample.params,
                progress=False,
            )
    except NoSolution:
        raise NoValue from None
    if not found["equilibrated"].item() or quadrature > _USELESS:
        raise NoValue
    tolerances = []
    for name, mean in exact.items():
        # A state that is too rare for any run to visit shows in no error.
        error = found[f"{name}_error"].item() / max(1, abs(mean)) + 1 / (_RUNS * _SWEEPS)
        tolerances.append(_ERRORS * error + quadrature)
        subject.agree(f"the sampled {name}", found[name].item(), mean, tolerances[-1])
    return f"the means of a run against sums over all states of N = {sample.size}, to {max(tolerances):.0e}"
