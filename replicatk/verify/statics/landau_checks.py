"""The Landau expansion, against the Taylor coefficients of f[Q] from sums over the spins of four replicas."""

from decimal import Decimal

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy.optimize import root

from replicatk.errors import NoSolution
from replicatk.language.symbols import T
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.verify.statics.case import SAFETY, Case
from replicatk.verify.statics.energies import ExplicitEnergy, summand
from replicatk.verify.statics.replicas import ReplicaPoint
from replicatk.verify.subject import NotApplicable, NoValue, Subject

_ORDER = 4
# Q is scaled by up to this much, and the fields until they are this share of T. Both lie well within convergence.
_LARGEST_SCALE, _LARGEST_FIELD = 0.3, 0.02
# The numbers of points in each, through which a polynomial is fitted.
_SCALES, _FIELDS = 11, 5
# A coefficient is a high difference of values with the rounding of doubles, and is good to no more than this.
_LEAST_ERROR, _USELESS = 1e-9, 1e-4
# The difference between two fits only estimates the error, so it counts this many times.
_FIT_SAFETY = 3
# f is stationary in the unknowns, so these residuals leave it all its digits. Two solutions are then the same to this.
_RESIDUAL, _SAME = 1e-9, 1e-8
# The solver aims at this relative error. Its first step is at most this share, which keeps it near the paramagnet.
_AIM, _FIRST_STEP = 1e-11, 0.3
# A weaker field than this is rounding.
_NO_FIELD = 1e-12


class _ExplicitParamagnet:
    """f at a given Q, where all other order parameters solve their equations.

    The fields are the part of a site's energy that is odd in its spin, at Q = 0. They are scaled on their own.
    """

    def __init__(self, case: Case, Q: np.ndarray) -> None:
        self._case, self._Q, self._replicas = case, Q, case.replicas
        self._products = list(case.replicas.energy.averages)
        self._summands = [summand(case.replicas.grid, product) for product in self._products]
        # From the largest spins and from the smallest, since there may be a paramagnet of each kind.
        biases = (-0.5,) if case.replicas.is_spherical else (3, -3)
        ends = [self._solved(self._start(bias), 0, 0, None) for bias in biases]
        if not np.allclose(ends[0], ends[-1], atol=_SAME):
            raise NoValue
        self._unknowns = ends[0]
        self.fields = self._odd_part(self._energy(self._unknowns))

    def _start(self, bias: float) -> np.ndarray:
        squares = self._replicas.grid[self._replicas.spins] ** 2
        law = self._replicas.site(np.tile(bias * squares / self._case.square, (2, 1)), np.zeros((2, 2))).laws[0]
        return np.array([1 if self._replicas.is_spherical else law @ squares, *(law @ x for x in self._summands)])

    def _energy(self, unknowns: np.ndarray) -> ExplicitEnergy:
        """The first unknown is q_diag, or on the sphere the stiffness. The others are the site averages."""
        return self._replicas.energy.at(dict(zip(self._products, map(Decimal, unknowns[1:]), strict=True)))

    def _odd_part(self, energy: ExplicitEnergy) -> np.ndarray:
        points = self._replicas.points
        terms = (energy.slopes[product] * x for product, x in zip(self._products, self._summands, strict=True))
        linear = sum(terms, 0 * self._replicas.grid[self._replicas.spins]).reshape(-1, len(points))
        return (linear - linear[:, np.abs(np.add.outer(points, points)).argmin(axis=1)]).ravel() / 2

    def _point(self, unknowns: np.ndarray, scale: float, share: float, fields: np.ndarray | None) -> ReplicaPoint:
        """Without `fields`, those at these unknowns are taken out."""
        energy, is_spherical = self._energy(unknowns), self._replicas.is_spherical
        Q = scale * self._Q + np.eye(len(self._Q)) * (1 if is_spherical else unknowns[0])
        added = (share - 1) * (self._odd_part(energy) if fields is None else fields)
        return ReplicaPoint(self._replicas, Q, self._case.temperature, unknowns[0], [energy] * len(Q), added)

    def _solved(self, start: np.ndarray, scale: float, share: float, fields: np.ndarray | None) -> np.ndarray:
        def residuals(shifted: np.ndarray) -> np.ndarray:
            point = self._point(unknowns := shifted - 1, scale, share, fields)
            means = [point.site.laws[0] @ x for x in self._summands]
            return np.array([point.site.moments[0, 0] - point.Q[0, 0], *(means - unknowns[1:])])

        # The solver's differences are relative, so the unknowns are shifted away from 0.
        if np.abs(residuals(start + 1)).max() < _RESIDUAL:
            return start
        found = root(residuals, start + 1, tol=_AIM, options={"factor": _FIRST_STEP})
        if not np.abs(found.fun).max() < _RESIDUAL:
            raise NoValue
        return found.x - 1

    def f(self, scale: float, share: float) -> float:
        """With Q times `scale`, and the fields times `share`."""
        unknowns = self._solved(self._unknowns, scale, share, self.fields)
        if not share and not np.allclose(self._odd_part(self._energy(unknowns)), self.fields, rtol=0, atol=_SAME):
            raise NotApplicable("a field depends on an order parameter, so it cannot be scaled on its own")
        return self._point(unknowns, scale, share, self.fields).f


def _taylor(values: np.ndarray, nodes: np.ndarray, degree: int) -> np.ndarray:
    """The coefficients of the polynomial through the values, along their first axis."""
    powers = np.arange(degree + 1).reshape(-1, 1)
    return polynomial.polyfit(nodes / nodes.max(), values, degree) / nodes.max() ** powers


def expansion(subject: Subject[Hamiltonian]) -> str:
    case = Case(subject)
    landau = case.action.landau(_ORDER)
    labels = np.arange(4)
    Q = np.array([0, case.high, case.low, case.low])[labels[:, None] ^ labels]
    try:
        derived = landau.in_numbers(Q, subject.parameters(case.h.expr) | {T: case.temperature})
    except NoSolution:  # the paramagnet is not stable at this temperature
        raise NoValue from None
    paramagnet = _ExplicitParamagnet(case, Q)
    scales, strength = _LARGEST_SCALE * chebyshev.chebpts1(_SCALES), np.abs(paramagnet.fields) @ _law(case)
    has_fields = strength > _NO_FIELD
    shares = np.linspace(-1, 1, _FIELDS) * _LARGEST_FIELD * case.temperature / strength if has_fields else np.zeros(1)
    values = np.array([[paramagnet.f(scale, share) for share in shares] for scale in scales])
    # The columns are for no field, and for its square.
    by_field = values
    if has_fields:
        by_field = np.column_stack([values[:, len(shares) // 2], _taylor(values.T, shares, _FIELDS - 1)[2]])
    fine, rough = (_taylor(by_field, scales, degree) for degree in (_SCALES - 1, _SCALES - 3))

    tolerances = []
    for column, powers in enumerate([range(_ORDER + 1), range(_ORDER - landau.field_order + 1)][: by_field.shape[1]]):
        for power in powers:
            error = _FIT_SAFETY * abs(fine[power, column] - rough[power, column])
            error += max(_LEAST_ERROR, SAFETY * case.tolerance)
            if column:  # the differences in the field leave out its sixth power
                error += SAFETY * _LARGEST_FIELD**4 * strength**2 / case.temperature
            if error > _USELESS * max(1, abs(fine[power, column])):
                raise NoValue
            what = f"the part of f of order Q^{power}" + (" in the square of the fields" if column else "")
            subject.agree(what, derived.get((power, 2 * column), 0.0), fine[power, column], error)
            tolerances.append(error)
    return f"each order up to {_ORDER} against f of 4 replicas, at T = {case.temperature:g}, to {max(tolerances):.0e}"


def _law(case: Case) -> np.ndarray:
    """A law on the grid of one site, under which the size of a field is measured."""
    squares = case.replicas.grid[case.replicas.spins] ** 2
    return case.replicas.site(np.tile(-squares / (2 * case.square), (2, 1)), np.zeros((2, 2))).laws[0]
