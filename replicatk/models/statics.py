"""Hamiltonians. Their parameters are keywords of `rk.solve`, under the names in each docstring."""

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
    """Ising spins with Gaussian pair couplings, in a field.

    Returns
    -------
    Hamiltonian
        Its parameter is the field `h`.

    Examples
    --------
    >>> import replicatk as rk
    >>> round(rk.solve(rk.models.sherrington_kirkpatrick(), T=1.5, h=0.5).q, 4)
    0.1396
    """
    s, J = Spins("s"), RandomMatrix("J", "symmetric")
    return Hamiltonian(-(s @ J @ s) / 2 - _h * s.sum())


def random_field_sk(frozen: bool = False) -> Hamiltonian:
    """The Sherrington-Kirkpatrick model with a mean coupling and a Gaussian field.

    Parameters
    ----------
    frozen : bool
        Whether the field stays quenched at n ≠ 0, where the couplings adapt to the spins.

    Returns
    -------
    Hamiltonian
        The couplings have the mean `J0`/N. The field has the mean `h` and the width `sigma`.

    Examples
    --------
    >>> import replicatk as rk
    >>> round(rk.solve(rk.models.random_field_sk(), T=1.5, J0=0, h=0, sigma=0.5).q, 4)
    0.129
    """
    s, J, eta = Spins("s"), RandomMatrix("J", "symmetric"), RandomVector("eta", frozen=frozen)
    return Hamiltonian(-(s @ J @ s) / 2 - _J0 * s.sum() ** 2 / (2 * N) - _h * s.sum() - _sigma * eta @ s)


def ghatak_sherrington() -> Hamiltonian:
    """Spins −1, 0, 1 with Gaussian pair couplings.

    Returns
    -------
    Hamiltonian
        Its parameters are the crystal field `D`, which favours the value 0, and the field `h`.

    Examples
    --------
    >>> import replicatk as rk
    >>> round(rk.solve(rk.models.ghatak_sherrington(), T=1, D=0.5, h=0).q_diag, 4)
    0.6236
    """
    s, J = Spins("s", values=(-1, 0, 1)), RandomMatrix("J", "symmetric")
    return Hamiltonian(-(s @ J @ s) / 2 + _D * s @ s - _h * s.sum())


def p_spin(order: int = 3, spherical: bool = False) -> Hamiltonian:
    """Spins with Gaussian couplings of any order, in a field.

    Parameters
    ----------
    order : int
        The number p of spins in each coupling.
    spherical : bool
        Whether the spins are real numbers on a sphere. Otherwise they are ±1.

    Returns
    -------
    Hamiltonian
        Its parameter is the field `h`.

    Examples
    --------
    >>> import replicatk as rk
    >>> round(rk.solve(rk.models.p_spin(3, spherical=True), T=1, h=0).f, 4)
    -0.25
    """
    s = SphericalSpins("s") if spherical else Spins("s")
    return Hamiltonian(-RandomTensor("K", order)(s) - _h * s.sum())


def hopfield(count: int | sp.Expr = _alpha * N, condensed: int = 1) -> Hamiltonian:
    """Ising spins with the Hebbian couplings of binary patterns, without the self-coupling.

    Parameters
    ----------
    count : int or expression
        The number of patterns, by default `alpha` N.
    condensed : int
        How many of αN patterns may have an overlap of order 1.

    Returns
    -------
    Hamiltonian
        The overlaps are called `m`.

    Examples
    --------
    >>> import replicatk as rk
    >>> rk.solve(rk.models.hopfield(count=2), T=0.5).m.round(4)
    array([0.9575, 0.    ])
    """
    s, xi = Spins("s"), Patterns("xi", count, values=(-1, 1), condensed=condensed)
    m, mu = overlap("m", xi, s), xi.index("mu")
    return Hamiltonian(-N / 2 * Sum(m[mu] ** 2 - 1 / N, mu))


def spherical_hopfield() -> Hamiltonian:
    """Spherical spins that store Gaussian patterns, with a quartic term that makes retrieval possible.

    Returns
    -------
    Hamiltonian
        Its parameters are the load `alpha` and the strength `u` of the quartic term.

    Examples
    --------
    >>> import replicatk as rk
    >>> rk.solve(rk.models.spherical_hopfield(), T=0.3, alpha=0.01, u=1).m.round(4)
    array([0.9073])
    """
    s, xi = SphericalSpins("s"), Patterns("xi", _alpha * N)
    m, mu = overlap("m", xi, s), xi.index("mu")
    return Hamiltonian(-N * Sum(m[mu] ** 2 / 2 + _u * m[mu] ** 4 / 4, mu))


def perceptron(spherical: bool = True) -> Hamiltonian:
    """Weights that must classify Gaussian patterns with a margin: Gardner's problem.

    Parameters
    ----------
    spherical : bool
        Whether the weights are real numbers on a sphere. Otherwise they are ±1.

    Returns
    -------
    Hamiltonian
        Its parameters are the load `alpha` and the margin `kappa`.

    Examples
    --------
    >>> import replicatk as rk
    >>> round(rk.solve(rk.models.perceptron(), T=1, alpha=1, kappa=0).q, 4)
    0.5853
    """
    s, xi = SphericalSpins("s") if spherical else Spins("s"), Patterns("xi", _alpha * N, condensed=0)
    mu = xi.index("mu")
    return Hamiltonian(Sum(sp.Piecewise((0, xi[mu] @ s / sp.sqrt(N) >= _kappa), (sp.oo, True)), mu))
