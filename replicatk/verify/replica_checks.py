"""The replica calculation against sums over the spins of a few replicas, and its equations against gradients."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from scipy.special import logsumexp

from replicatk.language.nodes import Component
from replicatk.language.symbols import MatrixSymbol, RandomSymbol, T, TensorSymbol, declared, n
from replicatk.replica.action import replicate
from replicatk.replica.nodes import PatternTrace, ReplicaSum, Replicated, SiteTrace, b, symmetric
from replicatk.replica.theory import BETA
from replicatk.simulation.equilibrium.enumeration import enumerate_states
from replicatk.solvers.parisi.landscape import landscape_for
from replicatk.solvers.saddle.system import system_for
from replicatk.verify import integrals
from replicatk.verify.arithmetic import FLOATS
from replicatk.verify.checking import NotApplicable, NoValue, Subject
from replicatk.verify.energies import summand
from replicatk.verify.explicit import Explicit
from replicatk.verify.replicas import Replicas
from replicatk.verify.scope import listed_values

PARAMETERS = (T,)
# Overlaps as shares of s·s/N, from the outermost level in, and the coefficient of −s²/2 on the sphere.
_OVERLAPS, _STIFFNESS = (0.14, 0.31), 1.45


class _Case:
    """Order parameters from a small sample. They solve no equation, so every term shows."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.h = subject, subject.model
        self.action: Any = replicate(subject.model)
        h, families = self.h, declared(RandomSymbol, self.h.expr)
        size = 13 if subject.attempt < 3 else 131
        sample = subject.example(size, max([size // 4, *(family.condensed for family in families)]))
        # The sums over replicas converge at a temperature that is high enough.
        given = subject.fixed.get(T.name) if subject.attempt == 0 else None
        subject.values[T.name] = given or Fraction(23, 10) * 2 ** (subject.attempt - bool(subject.fixed.get(T.name)))
        sample = sample.changed({T.name: sample.arithmetic.number(subject.values[T.name])})
        floats, self.temperature = sample.in_floats(), float(subject.values[T.name])
        bends = [floats(x) for p in h.terms.potentials for x in integrals.corners_of(p.potential, p.field)]
        self.replicas, rough = (Replicas(h.expr, sample, bends, nodes) for nodes in (10 + 2 * subject.is_repeated, 8))
        self.square = float(np.mean(floats[h.spins] ** 2))
        self.overlaps = [share * self.square for share in _OVERLAPS]
        values: dict[Any, Any] = {x.symbol: summand(floats, x.product).mean() for x in h.averages}
        values |= {h.q: self.overlaps[1], h.q_diag: self.square, self.action.theory.multiplier: _STIFFNESS}
        self.values = floats.changed(values | {BETA: 1 / self.temperature, integrals.ORDER: subject.nodes(14)})
        fine, other = (
            x.at([self.square, self.overlaps[1]], self.temperature, _STIFFNESS) for x in (self.replicas, rough)
        )
        if not (error := abs(fine.f - other.f) + np.abs(fine.site.row - other.site.row).max()) < 1e-4:
            raise NoValue
        self.tolerance = max(1e-9, 10 * error)

    def at(self, *overlaps: float) -> Any:
        return self.replicas.at([self.square, *overlaps], self.temperature, _STIFFNESS)

    def agree(self, what: str, derived: Any, expected: Any, factor: float = 1) -> None:
        __tracebackhide__ = True
        self.subject.agree(what, derived, expected, factor * self.tolerance)

    def said(self, text: str, factor: float = 1) -> str:
        return f"{text}, at T = {self.temperature:g}, to {factor * self.tolerance:.0e}"

    def printed(self, ansatz: Any, values: Mapping[Any, float]) -> Explicit:
        """With the responses of the patterns, which are the remaining left sides, at their definitions."""
        explicit = self.values.changed(values)
        defined = [x for x in ansatz.equations if isinstance(x, sp.Symbol) and x not in explicit.values]
        return explicit.changed({x: explicit(ansatz.equations[x]) for x in defined})

    def equations(self, ansatz: Any, printed: Explicit, point: Any, levels: Mapping[sp.Symbol, int], at: str) -> None:
        """`levels` gives the replica with which the first one has each overlap."""
        self.agree(f"f at {at}", printed(ansatz.free_energy), point.f)
        means = {x.symbol: point.mean(x.product) for x in self.h.averages if not ansatz.steps}
        means |= {q: point.site.row[replica] for q, replica in {**levels, self.h.q_diag: 0}.items() if q.is_Symbol}
        for left, right in sp.sympify(list(ansatz.equations.items())):
            if left.free_symbols <= set(means):
                # On the sphere, the 1 on the left stands for ⟨s²⟩.
                extra = point.site.row[0] - 1 if self.replicas.is_spherical and not left.is_Symbol else 0
                self.agree(f"the equation of {left} at {at}", printed(right), printed.changed(means)(left) + extra)


class _OnMatrix(Explicit):
    """f[Q], node by node. A quantity with two labels holds its first row."""

    replicas: Replicas

    def _row(self, expr: sp.Expr) -> np.ndarray:
        return np.array([0, *(self.at({b: k}).of(expr) for k in range(1, self[n]))])

    def _refused(self, node: Any) -> Any:
        if isinstance(node, Replicated):
            return self[node.symbol] if len(node.replicas) == 1 else self[node.symbol][self[b]]
        if isinstance(node, ReplicaSum):
            return self[n] * (self.of(node.body) if len(node.replicas) == 1 else self._row(node.body).sum())
        if isinstance(node, PatternTrace):
            exponent = lambda u: self.changed({node.field: u}).of(node.exponent) + 0 * u  # noqa: E731
            return self.replicas.pattern(exponent, self[node.q])[0].log
        if not isinstance(node, SiteTrace):
            return super()._refused(node)
        grid, entries = self.replicas.grid, (*node.tilted, *node.frozen)
        site = {x: grid.of(Component((), x.details[0])) for x in entries} | {node.spin: grid[self.replicas.spins]}
        return self.replicas.site(self.changed(site).of(node.single) + 0 * site[node.spin], self._row(node.pair)).log


def _on_matrices(subject: Subject, is_whole: bool) -> str:
    case = _Case(subject)
    theory, (low, high) = case.action.theory, case.overlaps
    for overlaps in ([high], [low, low], [high, low, (low + high) / 2])[:: 1 if is_whole else 2]:
        point, size = case.at(*overlaps), len(overlaps) + 1
        values = {n: size, case.h.q: point.row, theory.multiplier: -point.hats[0]}
        for term, potential in zip(theory.patterns, theory.potentials, strict=True):
            gain, response = case.values(term.gain), point.responses[potential.family]
            values |= {
                term.response: response / gain,
                term.response_diag: (response[0] - case.values(term.shift)) / gain,
            }
        derived = _OnMatrix(case.values.values | values, FLOATS)
        derived.replicas = case.replicas
        if is_whole:
            case.agree(f"f[Q] at n = {size}", derived(case.action.free_energy), point.f)
        else:
            case.agree(f"the averaged exponent at n = {size}", derived(theory.energy), point.averaged)
    if is_whole:
        return case.said("f[Q] against the sum over the spins of 2, 3 and 4 replicas")
    return case.said("the averaged exponent against that of H as it was written, at a huge N")


def symmetric_ansatz(subject: Subject) -> str:
    case = _Case(subject)
    ansatz, h = case.action.ansatz(), case.h
    linear = [x.product for x in h.averages if x.symbol not in ansatz.unknowns]
    linear += [case.replicas.norm] * (h.q_diag.is_Symbol and h.q_diag not in ansatz.unknowns)
    for size in (2, 3):
        point, printed = case.at(*case.overlaps[1:] * (size - 1)), case.printed(ansatz, {n: size})
        case.equations(ansatz, printed, point, {h.q: 1}, f"n = {size}")
        if set(case.replicas.energy.averages) <= {case.replicas.norm, *(x.product for x in h.averages)}:
            is_linear = [q.is_Symbol and q not in ansatz.unknowns for q in (h.q_diag, *[h.q] * (size - 1))]
            case.agree(f"the energy at n = {size}", printed(ansatz.energy), point.energy(linear, is_linear))
    return case.said("f, its equations and the energy against explicit matrices at n = 2 and 3")


def replicon(subject: Subject) -> str:
    """Along a change of Q whose rows add up to 0, it is 1 less the slope of ⟨s_a s_b⟩."""
    case = _Case(subject)
    ansatz, q, step = case.action.ansatz(), case.overlaps[1], 1e-3 / subject.nodes(10)
    # The third overlap stays, and sets the diagonal on the sphere. Swapping the other two reverses the change.
    row = case.at(q, q + step, q - step).site.row
    case.agree(
        "the replicon at n = 4", case.printed(ansatz, {n: 4})(ansatz.replicon), 1 - (row[2] - row[3]) / (2 * step), 30
    )
    return case.said("the replicon against a change of an explicit matrix at n = 4", 30)


def _slope(function: Any, x: float, step: float) -> Any:
    far, near = (function(x + k * step) - function(x - k * step) for k in (2, 1))
    return (8 * near - far) / (12 * step)


def one_step(subject: Subject) -> str:
    case = _Case(subject)
    if not case.h.terms.couplings and not case.h.terms.potentials:
        raise NotApplicable("without couplings or αN patterns, nothing couples the replicas")
    ansatz, (low, high), temperature = case.action.ansatz(steps=1), case.overlaps, case.temperature
    (x,), multiplier = ansatz.x, case.action.theory.multiplier
    values = {n: 4, x: 2, ansatz.q[1]: high, multiplier: _STIFFNESS * temperature, integrals.ORDER: subject.nodes(10)}
    point, printed = case.at(high, low, low), case.printed(ansatz, values | {ansatz.q[0]: low})
    case.equations(ansatz, printed, point, {ansatz.q[0]: 2, ansatz.q[1]: 1}, "n = 4 with blocks of 2")
    for average in (average for average in case.h.averages if average.symbol in ansatz.equations):
        right, expected = ansatz.equations[average.symbol], point.mean(average.product)
        if any(not family.values for family in case.h.entries.values()):
            # A Gaussian entry is integrated by parts, and Σ_b ⟨s_a s_b⟩ is then written as Σ_b Q_ab. So the equation
            # may be off by a multiple of their difference, which a second matrix measures.
            other, there = case.at(high, low / 9, low / 9), case.printed(ansatz, values | {ansatz.q[0]: low / 9})
            gaps = [(p.row - p.site.row).sum() for p in (point, other)]
            expected += (there(right) - other.mean(average.product)) * gaps[0] / gaps[1]
        case.agree(f"the equation of {average.symbol} at n = 4 with blocks of 2", printed(right), expected, 10)
    # Outside the traces, φ holds x times the change of this from the outer level to the inner one.
    level = (case.replicas.energy.covariance(point.row) / temperature**2 - point.hats * point.row) / 2
    if abs(level[1] - level[2]) > 1e-12:
        slope = _slope(lambda value: printed.changed({x: value})(ansatz.free_energy), 2, 0.1 / subject.nodes(10))
        expected = 2 * (1 + slope / (temperature * (level[1] - level[2])))
        case.agree(f"the equation of {x}", printed(ansatz.equations[x]), expected, 1000)
    return case.said("f and its equations against an explicit matrix at n = 4 with blocks of 2")


def gradients(subject: Subject) -> str:
    """∂f/∂x = T Σ weight · ∂(conjugate)/∂x · residual, so f is stationary where the equations hold."""
    case = _Case(subject)
    ansatz, theory = case.action.ansatz(), case.action.theory
    if not ansatz.unknowns:
        raise NotApplicable("the sites are independent, so there is no equation")
    hats = {
        c.order: symmetric(c.value) for c in [*theory.sources.values(), theory.pair, *filter(None, [theory.diagonal])]
    }
    weights = {case.h.q: (n - 1) / 2, case.h.q_diag: sp.S.Half, theory.multiplier: sp.S.Half}
    hats[theory.multiplier] = hats[case.h.q] - (theory.multiplier or 0)
    outputs = sp.Matrix(
        [ansatz.free_energy, *ansatz.residuals, *(T * weights.get(x, 1) * hats[x] for x in ansatz.unknowns)]
    )
    # The unknowns of a family are alike, so its first and last ones stand for it.
    columns = sorted({*range(len(ansatz.unknowns))[:2], *range(len(ansatz.unknowns))[-3:]})
    for size in (-0.7, 0):
        here = case.printed(ansatz, {n: size})
        residuals = here(sp.Matrix(ansatz.residuals))[:, 0]
        for column, x in ((k, ansatz.unknowns[k]) for k in columns):
            slopes = _slope(
                lambda value, x=x, size=size: case.printed(ansatz, {n: size, x: value})(outputs)[:, 0],
                here[x],
                0.014 / subject.nodes(14),
            )
            f, changes, conjugates = np.split(slopes, [1, 1 + len(residuals)])
            case.agree(f"∂f/∂{x} at n = {size}, from the equations,", conjugates @ residuals, f[0], 10)
            case.agree(
                f"the column of {x} in the longitudinal matrix", here(ansatz.longitudinal[:, column])[:, 0], changes, 10
            )
    return case.said("the equations and their Jacobian against differences of f at n = −0.7 and 0", 10)


def solver_code(subject: Subject) -> str:
    case = _Case(subject)
    system, ansatz = system_for(case.h, {}), case.action.ansatz()
    outputs = {"f": ansatz.free_energy, "the replicon": ansatz.replicon}
    outputs |= {f"the residual of {x}": value for x, value in zip(ansatz.unknowns, ansatz.residuals, strict=True)}
    code = system.compiled(list(outputs.values()))
    for size in (-0.7, 0, 2):
        printed = case.printed(ansatz, {n: size})
        x, p = (
            np.array([[printed[s] for s in symbols]], dtype=float) for symbols in (ansatz.unknowns, ansatz.parameters)
        )
        for (name, expr), value in zip(outputs.items(), system.run(code, x, p)[0], strict=True):
            case.agree(f"{name} at n = {size}, as the solver evaluates it,", value, printed(expr))
    return case.said("the solver's code and quadrature against the printed equations")


def recursion(subject: Subject) -> str:
    case = _Case(subject)
    if case.replicas.is_spherical or not (case.h.terms.couplings or case.h.terms.potentials):
        raise NotApplicable("it needs discrete spins with couplings or αN patterns")
    landscape, (low, high), temperature = landscape_for(case.action.theory, False), case.overlaps, case.temperature
    known = case.values.changed({n: 4, landscape.tree.chi: (case.square - high) / temperature})
    z, p = ([known[x] for x in symbols] for symbols in (landscape.leading, landscape.parameters))
    found = landscape.evaluate(np.array([[*z, low, 2 / temperature]]), np.array([p], dtype=float))
    case.agree("f from the recursion at n = 4 with blocks of 2", found.f[0], case.at(high, low, low).f)
    return case.said("f from the solver for broken symmetry against an explicit matrix at n = 4")


def enumeration(subject: Subject) -> str:
    h = subject.model
    if not h.spins.values:
        raise NotApplicable("spherical spins have no states to list")
    size = max([int(np.log(250) / np.log(len(h.spins.values))), 2, *(x.order for x in declared(TensorSymbol, h.expr))])
    if len(h.spins.values) ** size > 5000:
        raise NotApplicable(f"N = {size} has over 5000 states")
    sample = subject.example(size, 2, FLOATS)
    sample = sample.changed({T.name: sample[T] or 1.0})
    states = itertools.product(listed_values(h.spins, sample), repeat=size)
    energies = np.array([sample.changed({h.spins: np.array(state)})(h.expr) for state in states])
    if not np.isfinite(log_z := logsumexp(-energies / sample[T])):
        raise NoValue
    disorder = subject.disorder(sample, declared(RandomSymbol | MatrixSymbol | TensorSymbol, h.expr))
    result = enumerate_states(
        h, N=size, disorder=disorder or None, params=subject.parameters(h.expr) | {T: sample[T]}, progress=False
    )
    subject.agree("ln Z", result["log_z"].item(), log_z, 1e-10)
    return f"ln Z from the samplers' code against H at each state of N = {size}"


CHECKS: Sequence[tuple[str, Any]] = (
    ("disorder averages", functools.partial(_on_matrices, is_whole=False)),
    ("free energy", functools.partial(_on_matrices, is_whole=True)),
    ("symmetric ansatz", symmetric_ansatz),
    ("replicon", replicon),
    ("one-step ansatz", one_step),
    ("gradients", gradients),
    ("solver's code", solver_code),
    ("Parisi's recursion", recursion),
    ("enumeration", enumeration),
)
