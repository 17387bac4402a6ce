"""A closed system of equations of motion: what every model and every closure comes down to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import sympy as sp

from replicatk.errors import UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.averages import Moment
from replicatk.language.calculus import gradient, partials
from replicatk.language.hidden import Neuron
from replicatk.language.indices import reindex
from replicatk.language.memory import delayed
from replicatk.language.nodes import Component, Inner, Sitewise, family_of
from replicatk.language.precise import Precise
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import HiddenSymbol, MatrixSymbol, MultiplierSymbol, N, StateSymbol, declared, t
from replicatk.semantics.arrays import InputArray

Pairs = tuple[tuple[sp.Expr, sp.Expr], ...]


class Memory(NamedTuple):
    """variable = ∫ kernel(t − t′) signal(t′) dt′, for a kernel that no hidden variables reproduce."""

    variable: Neuron
    signal: sp.Expr
    kernel: sp.Expr
    # In discrete time, the parameter that stands for the weight of the present step. `variable` leaves that out.
    present: sp.Expr


@dataclass(frozen=True)
class System:
    """d variable/dt = rate, with no named overlaps. The variables of `rates` are all vectors, or all inner products."""

    rates: Pairs
    multipliers: Pairs = ()
    # The states that a fixed-step scheme must put back on the sphere σ·σ = N.
    spheres: tuple[StateSymbol, ...] = ()
    # The matrices that come as `Links`. The others are dense.
    linked: frozenset[MatrixSymbol] = frozenset()
    # The general member of each family of hidden variables, with its rate.
    hidden: Pairs = ()
    memories: tuple[Memory, ...] = ()
    # The temperature of each state that has one.
    temperatures: Pairs = ()
    # For discrete spins, "glauber" or "parallel". The "rate" of the spins is then their local field, and under
    # parallel updates that of a hidden variable is its next value.
    update: str | None = None

    @property
    def scalars(self) -> list[sp.Expr]:
        """The rates of the hidden variables, and what the memories remember."""
        return [*(rate for _, rate in self.hidden), *(memory.signal for memory in self.memories)]

    @property
    def scalar_variables(self) -> list[Neuron]:
        return [*(variable for variable, _ in self.hidden), *(memory.variable for memory in self.memories)]

    @property
    def expressions(self) -> list[sp.Expr]:
        pairs = self.rates + self.multipliers + self.temperatures
        return [*(side for pair in pairs for side in pair), *self.scalar_variables, *self.scalars]

    @property
    def states(self) -> dict[StateSymbol, sp.Expr]:
        """The rate of each vector."""
        return {family_of(variable.base): rate for variable, rate in self.rates}

    def rewritten(
        self,
        rates: Pairs,
        scalar: Callable[[sp.Expr], sp.Expr],
        *,
        multipliers: Pairs | None = None,
        spheres: tuple[StateSymbol, ...] = (),
        linked: frozenset[MatrixSymbol] = frozenset(),
        temperatures: Pairs = (),
        update: str | None = None,
    ) -> "System":
        """Other equations for the vectors, with every scalar equation carried over by the function `scalar`.

        The multipliers are this system's unless they are given. Nothing else that belongs to the vectors is kept.
        """
        if multipliers is None:
            multipliers = self.multipliers
        return System(
            rates,
            multipliers=tuple((g, scalar(value)) for g, value in multipliers),
            spheres=spheres,
            linked=linked,
            hidden=tuple((x, scalar(rate)) for x, rate in self.hidden),
            memories=tuple(memory._replace(signal=scalar(memory.signal)) for memory in self.memories),
            temperatures=temperatures,
            update=update,
        )

    def recalled(self, expr: sp.Expr) -> sp.Expr:
        """For display: each memory under its definition, in place of the variable that holds it."""
        for memory in reversed(self.memories):
            whole = delayed(memory.signal, memory.kernel)
            own = (node for node in expr.atoms(Neuron) if node.symbol == memory.variable.symbol)
            expr = expr.xreplace({node: reindex(whole, node.selection) for node in own})
        expr = expr.xreplace({node: node.formula for node in expr.atoms(Precise)})
        return expr.xreplace({memory.present: sp.S.Zero for memory in self.memories})

    def derivative(self, scalar: sp.Expr) -> sp.Expr:
        """The total time derivative of a scalar, by the chain rule. Under noise it is the drift, by Itô's."""
        scalar = scalar.xreplace(dict(self.multipliers))
        moved = (algebra.dot(gradient(scalar, state), rate) for state, rate in self.states.items())
        explicit = (PatternSum(p.slope * p.leaf.diff(t), *p.indices) for p in partials(scalar, t))
        hidden = (
            PatternSum(p.slope * self._rate_of(p.leaf), *p.indices)
            for symbol in declared(HiddenSymbol, scalar)
            for p in partials(scalar, symbol)
        )
        diffusion = (temperature * _laplacian(scalar, state) for state, temperature in self.temperatures)
        return sp.Add(*moved, *explicit, *hidden, *diffusion)

    def _rate_of(self, neuron: sp.Expr) -> sp.Expr:
        rate = dict(self.hidden).get(Neuron.general(neuron.symbol)) if isinstance(neuron, Neuron) else None
        if rate is None:
            raise UnsupportedModel(
                f"the rate of `{self.recalled(neuron)}` depends on more than the present state. "
                "Record it with `observe=` instead."
            )
        return reindex(rate, neuron.selection)

    def with_multipliers_solved(self) -> "System":
        """Find the multipliers from the conditions d(σ·σ)/dt = 0."""
        unknowns = declared(MultiplierSymbol, *self.states.values())
        conditions = [self.drift_of_norm(g.state) for g in unknowns]
        matrix = sp.Matrix(len(unknowns), len(unknowns), lambda i, j: conditions[i].diff(unknowns[j]))
        names = ", ".join(f"`{g}`" for g in unknowns)
        if matrix.has(*unknowns):
            raise UnsupportedModel(f"the norm's rate is not linear in {names}. Use a multiplier as a plain factor.")
        if (determinant := matrix.det(method="berkowitz")).expand() == 0:
            raise UnsupportedModel(
                f"no value of {names} holds the norm, because it multiplies nothing that lies along the state. "
                "Add a term such as `-g * sigma`, with one multiplier for each vector."
            )
        free = sp.Matrix([condition.xreplace(dict.fromkeys(unknowns, 0)) for condition in conditions])
        sign = -1 if determinant.could_extract_minus_sign() else 1
        solution = -sign * matrix.adjugate() * free / (sign * determinant) if unknowns else []
        return replace(self, multipliers=tuple(zip(unknowns, solution, strict=True)))

    def drift_of_norm(self, state: StateSymbol) -> sp.Expr:
        """Half the rate of σ·σ: σ·dσ/dt, and Itô's NT."""
        heating = N * dict(self.temperatures).get(state, 0)
        return algebra.dot(Component(words.EMPTY, state), self.states[state]) + heating


def _laplacian(scalar: sp.Expr, state: StateSymbol) -> sp.Expr:
    """The divergence of the gradient. The trace of a word is written as its limit, N·moment."""
    total = []
    for term in algebra.terms(gradient(scalar, state)):
        if isinstance(term.base, Sitewise) and term.base.has(state):
            raise UnsupportedModel(f"Itô's term is not derived for `{scalar}`, which is no function of inner products.")
        own = N * term.coefficient * Moment(term.word) if term.base == state else 0
        outer = algebra.dot(gradient(term.coefficient, state), Component(term.word, term.base))
        total.append(PatternSum(own + outer, *term.indices))
    return sp.Add(*total)


def norm_of(state: StateSymbol) -> sp.Expr:
    """σ·σ."""
    return Inner(state, words.EMPTY, state)


class Generatable(Protocol):
    """Anything that code can be generated for."""

    @property
    def system(self) -> System: ...

    @property
    def written(self) -> list[sp.Expr]:
        """The model as the user wrote it, which says what parameters and disorder there are."""
        ...

    @property
    def sites(self) -> int | None:
        """The length of its vectors if that is not N, as in a basis at N = ∞."""
        ...

    def own_arrays(self, values: Mapping[sp.Symbol, float]) -> Mapping[sp.Symbol, InputArray]:
        """The arrays that it supplies itself. The user supplies the others."""
        ...
