"""The modes that break replica symmetry, against small changes of explicit order parameters."""

import numpy as np

from replicatk.language.nodes import Inner
from replicatk.language.symbols import n
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.verify.statics.case import STIFFNESS, Case
from replicatk.verify.statics.replicas import ReplicaPoint
from replicatk.verify.subject import Subject

_OVERLAP, _DIAGONAL = "overlap", "diagonal"
# The steps of the differences, times a number of nodes. So they shrink when a check is repeated with more of those.
_REPLICON_STEP, _ANOMALOUS_STEP, _NODES = 1e-3, 3e-4, 10
# A difference of second order widens the tolerance by this factor.
_FOR_A_DIFFERENCE = 30


def replicon(subject: Subject[Hamiltonian]) -> str:
    """Along a change of Q whose rows add up to 0, it is 1 less the slope of ⟨s_a s_b⟩."""
    case = Case(subject)
    ansatz, q, step = case.action.symmetric, case.high, _REPLICON_STEP / subject.nodes(_NODES)
    # The third overlap stays, and sets the diagonal on the sphere. Swapping the other two reverses the change.
    row = case.alike(q, q + step, q - step).site.moments[0]
    derived = case.printed(ansatz, {n: 4})(ansatz.replicon)
    case.agree("the replicon at n = 4", derived, 1 - (row[2] - row[3]) / (2 * step), _FOR_A_DIFFERENCE)
    return case.summary("the replicon against a change of an explicit matrix at n = 4", _FOR_A_DIFFERENCE)


def anomalous(subject: Subject[Hamiltonian]) -> str:
    """The matrix is 1 less the response R of the averages to δm_a = θ_a and δQ_ab = θ_a + θ_b, with Σθ = 0.

    det(1 − xR) depends neither on the basis, nor on the directions to which nothing responds.
    """
    case = Case(subject)
    ansatz, size = case.action.symmetric, 3 if case.replicas.is_spherical else 4
    response = _AnomalousMode(case, size).response(_ANOMALOUS_STEP / subject.nodes(_NODES))
    matrix = case.printed(ansatz, {n: size})(ansatz.anomalous)
    for x in (0.5, 1, -1):
        derived, expected = (np.linalg.det(np.eye(len(R)) - x * R) for R in (np.eye(len(matrix)) - matrix, response))
        case.agree(f"det(1 − x(1 − anomalous)) at x = {x} and n = {size}", derived, expected, _FOR_A_DIFFERENCE)
    return case.summary(
        f"the anomalous modes against a change of one explicit replica at n = {size}", _FOR_A_DIFFERENCE
    )


class _AnomalousMode:
    """Its directions are the site averages, the overlaps, and last Q_aa, or on the sphere the stiffness."""

    def __init__(self, case: Case, size: int) -> None:
        self.case, self.energy = case, case.replicas.energy
        self.Q = case.alike(*[case.high] * (size - 1)).Q
        self.theta = np.eye(size)[0] - 1 / size
        self.pairs = (self.theta + self.theta[:, None]) * (1 - np.eye(size))
        self.products = [x for x in self.energy.averages if x != case.replicas.norm]

    def response(self, step: float) -> np.ndarray:
        columns = [
            (self._measured(self._moved(direction, step)) - self._measured(self._moved(direction, -step))) / (2 * step)
            for direction in [*self.products, _OVERLAP, _DIAGONAL]
        ]
        R = np.transpose(columns)
        if self.case.replicas.is_spherical:  # the stiffness of each replica keeps its length
            return R[:-1, :-1] - np.outer(R[:-1, -1], R[-1, :-1]) / R[-1, -1]
        return R

    def _moved(self, direction: Inner | str, step: float) -> ReplicaPoint:
        shifts, norm = step * self.theta, self.case.replicas.norm
        if direction == _OVERLAP:
            return self.case.at(self.Q + step * self.pairs)
        if direction == _DIAGONAL and self.case.replicas.is_spherical:
            return self.case.at(self.Q, stiffness=STIFFNESS + shifts)
        Q, product = (self.Q, direction) if isinstance(direction, Inner) else (self.Q + np.diag(shifts), norm)
        if product not in self.energy.averages:
            return self.case.at(Q)
        own, others = (self.energy.shifted(product, shift) for shift in shifts[:2])
        return self.case.at(Q, [own] + [others] * (len(Q) - 1))

    def _measured(self, point: ReplicaPoint) -> np.ndarray:
        """The amplitude of the mode in each average."""
        moments = point.site.moments
        parts = [(point.means(product), self.theta) for product in self.products]
        parts += [(moments, self.pairs), (moments.diagonal(), self.theta)]
        return np.array([(values * shape).sum() / (shape**2).sum() for values, shape in parts])
