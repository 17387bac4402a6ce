"""Hamiltonians. Their parameters are keywords of `rk.solve`, under the names in each docstring."""

from typing import Any

import sympy as sp

from replicatk.language.matrices import RandomMatrix
from replicatk.language.patterns import Patterns, Sum, overlap
from replicatk.language.spins import RandomTensor, SphericalSpins, Spins
from replicatk.language.symbols import N
from replicatk.language.vectors import RandomVector
from replicatk.semantics.hamiltonian import Hamiltonian

_h, _J0, _D, _u, _kappa = sp.symbols("h J0 D u kappa", real=True)
_alpha, _sigma = sp.symbols("alpha sigma", nonnegative=True)


def sherrington_kirkpatrick() -> Hamiltonian:
    """Ising spins with Gaussian pair couplings, in a field `h`."""
    s, J = Spins("s"), RandomMatrix("J", "symmetric")
    return Hamiltonian(-(s @ J @ s) / 2 - _h * s.sum())


def random_field_sk(frozen: bool = False) -> Hamiltonian:
    """The same with couplings of mean `J0`/N, and a Gaussian field of mean `h` and width `sigma`."""
    s, J, eta = Spins("s"), RandomMatrix("J", "symmetric"), RandomVector("eta", frozen=frozen)
    return Hamiltonian(-(s @ J @ s) / 2 - _J0 * s.sum() ** 2 / (2 * N) - _h * s.sum() - _sigma * eta @ s)


def ghatak_sherrington() -> Hamiltonian:
    """Spins −1, 0, 1 with Gaussian pair couplings, a crystal field `D` and a field `h`."""
    s, J = Spins("s", values=(-1, 0, 1)), RandomMatrix("J", "symmetric")
    return Hamiltonian(-(s @ J @ s) / 2 + _D * s @ s - _h * s.sum())


def p_spin(order: int = 3, spherical: bool = False) -> Hamiltonian:
    """Gaussian couplings between `order` spins, in a field `h`."""
    s = SphericalSpins("s") if spherical else Spins("s")
    return Hamiltonian(-RandomTensor("K", order)(s) - _h * s.sum())


def hopfield(count: Any = _alpha * N, condensed: int = 1) -> Hamiltonian:
    """Hebbian couplings of `alpha` N binary patterns, without the self-coupling."""
    s, xi = Spins("s"), Patterns("xi", count, values=(-1, 1), condensed=condensed)
    m, mu = overlap("m", xi, s), xi.index("mu")
    return Hamiltonian(-N / 2 * Sum(m[mu] ** 2 - 1 / N, mu))


def spherical_hopfield() -> Hamiltonian:
    """Spherical spins and `alpha` N Gaussian patterns, with a quartic term of strength `u`."""
    s, xi = SphericalSpins("s"), Patterns("xi", _alpha * N)
    m, mu = overlap("m", xi, s), xi.index("mu")
    return Hamiltonian(-N * Sum(m[mu] ** 2 / 2 + _u * m[mu] ** 4 / 4, mu))


def perceptron(spherical: bool = True) -> Hamiltonian:
    """Weights that must classify `alpha` N Gaussian patterns with the margin `kappa`."""
    s, xi = SphericalSpins("s") if spherical else Spins("s"), Patterns("xi", _alpha * N, condensed=0)
    mu = xi.index("mu")
    return Hamiltonian(Sum(sp.Piecewise((0, xi[mu] @ s / sp.sqrt(N) >= _kappa), (sp.oo, True)), mu))
