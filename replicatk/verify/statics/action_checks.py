"""f[Q], read node by node on explicit matrices, against sums over the spins of a few replicas."""

import itertools
from collections.abc import Iterator

import numpy as np
import sympy as sp

from replicatk.language.nodes import Component
from replicatk.language.symbols import n
from replicatk.replica.nodes import PatternTrace, ReplicaSum, Replicated, SiteTrace, a, b
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.verify.evaluation.arithmetic import DECIMALS, FLOATS, Evaluated
from replicatk.verify.evaluation.explicit import Explicit
from replicatk.verify.examples.drawing import nearest_allowed
from replicatk.verify.statics.case import Case
from replicatk.verify.statics.energies import summand
from replicatk.verify.statics.replicas import ReplicaPoint
from replicatk.verify.subject import Subject


def averaged_exponent(subject: Subject[Hamiltonian]) -> str:
    case = Case(subject)
    for name, point, derived in _points(case):
        case.agree(f"the averaged exponent of {name}", derived(case.action.theory.energy), point.averaged)
    return case.summary("the averaged exponent against that of H as it was written, at a huge N")


def free_energy(subject: Subject[Hamiltonian]) -> str:
    case = Case(subject)
    for name, point, derived in _points(case):
        case.agree(f"f[Q] of {name}", derived(case.action.free_energy), point.f)
    return case.summary("f[Q] against the sum over the spins of 2 and 4 like replicas, and of 3 unlike ones")


def _points(case: Case) -> Iterator[tuple[str, ReplicaPoint, Explicit]]:
    for overlaps in ([case.high], [case.high, case.low, case.middle]):
        point, size = case.alike(*overlaps), len(overlaps) + 1
        yield f"{size} replicas", point, _OnMatrix(case, point, [case.sample] * size)
    # Each replica has site averages and a length of its own, from spins that differ in part.
    spins, rng, samples = case.h.spins, np.random.default_rng(case.subject.seed), [case.sample]
    for kicks in rng.standard_normal((2, case.sample.sites)):
        row = nearest_allowed(spins, FLOATS.number(case.sample[spins]) + kicks, case.sample)
        samples.append(case.sample.changed({spins: DECIMALS.number(row)}))
    lengths = np.sqrt([np.mean(FLOATS.number(sample[spins]) ** 2) for sample in samples])
    Q = np.array([[1, 0.31, 0.14], [0.31, 1, 0.22], [0.14, 0.22, 1]]) * np.outer(lengths, lengths)
    point = case.at(Q, [case.replicas.energy.in_sample(sample) for sample in samples], np.array([1.45, 1.3, 1.6]))
    yield "3 unlike replicas", point, _OnMatrix(case, point, samples)


class _OnMatrix(Explicit):
    """A quantity with one label of a replica is a vector, and one with two labels a matrix."""

    def __init__(self, case: Case, point: ReplicaPoint, samples: list[Explicit]) -> None:
        h, theory = case.h, case.action.theory
        values = {n: len(point.Q), h.q: point.Q, h.q_diag: point.Q.diagonal()}
        values[theory.multiplier] = -point.hats.diagonal()
        values |= {x.symbol: [float(summand(sample, x.product).mean()) for sample in samples] for x in h.averages}
        for term in theory.patterns:
            gain, response = case.values(term.gain), point.responses[term.channel.family]
            values[term.response] = response / gain
            values[term.response_diag] = (response.diagonal() - case.values(term.shift)) / gain
        super().__init__(case.values.values | values, FLOATS)
        self.replicas = case.replicas

    def other(self, node: sp.Basic) -> Evaluated:
        if isinstance(node, Replicated):
            return np.asarray(self[node.symbol])[tuple(self[replica] for replica in node.replicas)]
        if isinstance(node, ReplicaSum):
            choices = itertools.permutations(range(self[n]), len(node.replicas))
            return sum(self.at(dict(zip(node.replicas, choice, strict=True))).of(node.body) for choice in choices)
        if isinstance(node, PatternTrace):
            trace, _ = self.replicas.pattern(
                lambda u: self.changed({node.field: u}).of(node.exponent) + 0 * u, self[node.q]
            )
            return trace.log
        return self._site(node) if isinstance(node, SiteTrace) else super().other(node)

    def _site(self, node: SiteTrace) -> float:
        grid, size = self.replicas.grid, self[n]
        spins = grid[self.replicas.spins]
        entries = {x: grid.of(Component((), x.vector)) for x in (*node.tilted, *node.frozen)}
        site = self.changed(entries | {node.spin: np.tile(spins, (size, 1))})
        exponents = np.array([site.at({a: j}).of(node.single) + 0 * spins for j in range(size)])
        couplings = np.zeros((size, size))
        for j, k in itertools.permutations(range(size), 2):
            couplings[j, k] = self.at({a: j, b: k}).of(node.pair)
        return float(self.replicas.site(exponents, couplings).log)
