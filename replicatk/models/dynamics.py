"""Equations of motion."""

from collections.abc import Callable
from typing import NamedTuple

import sympy as sp

from replicatk.errors import InvalidInput
from replicatk.language.calculus import grad
from replicatk.language.hidden import Hidden
from replicatk.language.matrices import RandomMatrix
from replicatk.language.memory import delayed
from replicatk.language.patterns import Patterns, Sum, overlap
from replicatk.language.spins import Spins
from replicatk.language.symbols import N, T, t
from replicatk.language.vectors import Multiplier, RandomVector, Vector, VectorExpr, normalize
from replicatk.semantics.model import Dynamics
from replicatk.semantics.spin_dynamics import SpinDynamics


class CatalogueEntry(NamedTuple):
    """A model with its usual start, and the observables that go with it.

    Parameters
    ----------
    model : Dynamics or SpinDynamics
        The equation of motion.
    initial : dict
        The start, for the option `initial` of `rk.evolve` and `rk.simulate`.
    observe : dict of str to expression
        The observables, for their option `observe`.

    Examples
    --------
    >>> import replicatk as rk
    >>> model, initial, observe = rk.models.spherical_quench()
    >>> list(observe)
    ['energy']
    """

    model: Dynamics | SpinDynamics
    initial: dict[VectorExpr, VectorExpr]
    observe: dict[str, sp.Expr]


def transverse_force(
    count: int | sp.Expr = 10, phi: Callable[[sp.Expr], sp.Expr] = lambda y: y**3, condensed: int = 1
) -> CatalogueEntry:
    """Sequence recall with a transverse force of scale `a` and a confining potential of strength `u`.

    Du, Behera, Rao and Vaikuntanathan, "Sequential pattern retrieval", eqs. 7-10.

    Parameters
    ----------
    count : int or expression
        The number of patterns, which may be `alpha * rk.N`.
    phi : callable
        The SymPy function of one overlap with which it drives the next pattern. The default is the cube.
    condensed : int
        How many of αN patterns may have an overlap of order 1.

    Returns
    -------
    CatalogueEntry
        The model, which starts in the first pattern.

    Examples
    --------
    >>> import replicatk as rk
    >>> model, initial, _ = rk.models.transverse_force(count=3)
    >>> rk.evolve(model, t=[2], initial=initial, a=1, u=2)["m"].values.round(3)
    array([[0.452, 0.672, 0.343]])
    """
    a, u = sp.symbols("a u", nonnegative=True)
    sigma, xi = Vector("sigma"), Patterns("xi", count, condensed=condensed)
    A = RandomMatrix("A", "antisymmetric", scale=a)
    m, mu = overlap("m", xi, sigma), xi.index("mu")
    force = Sum(xi[mu + 1] * phi(m[mu]), mu) - grad(u / 4 * (sigma @ sigma - N) ** 2, sigma)
    return CatalogueEntry(Dynamics({sigma: force + A @ force}), {sigma: normalize(xi[0])}, {})


def spherical_quench(temperature: float | sp.Expr = 0) -> CatalogueEntry:
    """Relaxation of the spherical spin glass with pair couplings, from a random start.

    Parameters
    ----------
    temperature : float or expression
        The temperature of the noise.

    Returns
    -------
    CatalogueEntry
        The model, with the observable "energy".

    Examples
    --------
    >>> import replicatk as rk
    >>> model, initial, observe = rk.models.spherical_quench()
    >>> rk.evolve(model, t=[1, 5], initial=initial, observe=observe)["energy"].values.round(3)
    array([-0.658, -0.926])
    """
    s, J = Vector("s"), RandomMatrix("J", "symmetric")
    energy = -(s @ J @ s) / 2
    model = Dynamics({s: -grad(energy, s) - Multiplier("z", s) * s}, temperature)
    return CatalogueEntry(model, {s: normalize(RandomVector("eta"))}, {"energy": energy / N})


def hidden_neurons(
    count: int | sp.Expr = 10, f: Callable[[sp.Expr], sp.Expr | float] = lambda x: 1, condensed: int = 1
) -> CatalogueEntry:
    """Sequence recall on the sphere through hidden neurons, with parameters `lam`, `tau`, `u0` and `T`.

    Du et al., eqs. 4-6, with the sign of eq. 6 that retrieves. Their Fig. 1 has lam = 1, tau = 2 and T = 0.1, and
    u0 = 2 reproduces it.

    Parameters
    ----------
    count : int or expression
        The number of patterns, which may be `alpha * rk.N`.
    f : callable
        The SymPy function of a hidden neuron that gives its rate of decay. The default is 1.
    condensed : int
        How many of αN patterns may have an overlap of order 1.

    Returns
    -------
    CatalogueEntry
        The model, which starts in the first pattern.

    Examples
    --------
    >>> import replicatk as rk
    >>> model, initial, _ = rk.models.hidden_neurons(count=3)
    >>> rk.evolve(model, t=[5], initial=initial, lam=1, tau=2, u0=2, T=0.1)["m"].values.round(2)
    array([[0.07, 0.89, 0.42]])
    """
    (lam, u0), tau = sp.symbols("lam u0", real=True), sp.Symbol("tau", positive=True)
    sigma, xi = Vector("sigma"), Patterns("xi", count, values=(-1, 1), condensed=condensed)
    m, x, mu = overlap("m", xi, sigma), Hidden("x", xi), xi.index("mu")
    force = Sum(xi[mu] * (m[mu] + u0 * m[mu] ** 3) + lam * xi[mu + 1] * x[mu] * (1 + x[mu] ** 2), mu)
    rates = {sigma: force - Multiplier("g", sigma) * sigma, x[mu]: (m[mu] - f(x[mu]) * x[mu]) / tau}
    return CatalogueEntry(Dynamics(rates, temperature=T), {sigma: xi[0]}, {})


def delayed_sequence(
    count: int | sp.Expr = 10,
    kernel: str | sp.Expr = "exponential",
    update: str = "parallel",
    temperature: float | sp.Expr = 0,
    condensed: int = 1,
) -> CatalogueEntry:
    """Sequence recall by discrete spins with a delayed coupling of strength `lam`: Du et al., eqs. 1-3.

    Parameters
    ----------
    count : int or expression
        The number of patterns, which may be `alpha * rk.N`.
    kernel : {"exponential", "box"} or expression
        The named kernels have unit area and the length `tau`. Any other is an expression in `rk.t`.
    update : {"parallel", "glauber"}
        Whether all spins are updated at once, or one at a time.
    temperature : float or expression
        The temperature of the updates.
    condensed : int
        How many of αN patterns may have an overlap of order 1.

    Returns
    -------
    CatalogueEntry
        The model, which starts in the first pattern.

    Examples
    --------
    >>> import replicatk as rk
    >>> model, initial, _ = rk.models.delayed_sequence(count=3)
    >>> rk.evolve(model, t=[0, 6], initial=initial, lam=1.9, tau=4)["m"].values.round(2)
    array([[1., 0., 0.],
           [0., 1., 0.]])
    """
    lam, tau = sp.Symbol("lam", real=True), sp.Symbol("tau", positive=True)
    kernels = {"exponential": sp.exp(-t / tau) / tau, "box": sp.Piecewise((1 / tau, t < tau), (0, True))}
    if isinstance(kernel, str) and kernel not in kernels:
        raise InvalidInput(f"the kernel must be 'exponential', 'box' or an expression in `rk.t`, not {kernel!r}.")
    s, xi = Spins("s"), Patterns("xi", count, values=(-1, 1), condensed=condensed)
    m, mu = overlap("m", xi, s), xi.index("mu")
    field = Sum(xi[mu] * m[mu] + lam * xi[mu + 1] * delayed(m[mu], kernels.get(kernel, kernel)), mu)
    return CatalogueEntry(SpinDynamics(s, field, temperature, update), {s: xi[0]}, {})


def nonreciprocal_hopfield() -> CatalogueEntry:
    """Glauber spins with two patterns, a Hebbian coupling `j` and a coupling `k` that turns one into the other.

    Returns
    -------
    CatalogueEntry
        The model, which starts in the first pattern. Its parameters are `j`, `k` and `T`.

    Examples
    --------
    >>> import replicatk as rk
    >>> model, initial, _ = rk.models.nonreciprocal_hopfield()
    >>> rk.evolve(model, t=[5], initial=initial, j=1.3, k=0.5, T=1)["m"].values.round(3)
    array([[0.007, 0.647]])
    """
    j, k = sp.symbols("j k", real=True)
    s, xi = Spins("s"), Patterns("xi", 2, values=(-1, 1))
    m = overlap("m", xi, s)
    field = xi[0] * (j * m[0] - k * m[1]) + xi[1] * (k * m[0] + j * m[1])
    return CatalogueEntry(SpinDynamics(s, field, temperature=T), {s: xi[0]}, {})
