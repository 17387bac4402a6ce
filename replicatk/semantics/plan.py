"""The symbolic part of a run, which is derived once for all calls that differ only in their numbers."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import sympy as sp

from replicatk.language.hidden import Neuron
from replicatk.language.symbols import Disorder, LabelsSymbol, StateSymbol, declared
from replicatk.semantics.model import MotionModel, check_fit_for_motion, plain
from replicatk.semantics.names import check_names
from replicatk.semantics.observables import Observable, all_observables
from replicatk.semantics.start import Start, at_start
from replicatk.semantics.system import Pairs, System


@dataclass(frozen=True, eq=False)
class Plan:
    """A model with its start and its observables. It holds no array and no parameter value, and never changes.

    So whatever follows from a plan alone may be cached under it. Plans are compared by identity, which costs nothing.
    """

    model: MotionModel
    # The model, the starts and the entries of `observe=`, with the user's own names.
    written: tuple[sp.Expr, ...]
    # All disorder of the run: first the model's, so that a start or an observable never changes its draw.
    disorder: tuple[Disorder, ...]
    # A start that is given as an array is a `GivenSymbol` here.
    start: Start
    # In terms of the disorder, and without the families that start from an array.
    hidden_start: Mapping[Neuron, sp.Expr]
    # The observables while they still hold their memories.
    recorded: Mapping[str, Observable]
    # The states whose temperature is 0 at the values of the run.
    cold: tuple[StateSymbol, ...] = ()

    @functools.cached_property
    def _realised(self) -> tuple[System, list[sp.Expr]]:
        return self.model.realised([observable.expr for observable in self.recorded.values()], self.cold)

    @property
    def system(self) -> System:
        """The model's system with the memory of the observables, and without noise for the `cold` states."""
        return self._realised[0]

    @functools.cached_property
    def observables(self) -> Mapping[str, Observable]:
        """In the variables of `system`."""
        pairs = zip(self.recorded.items(), self._realised[1], strict=True)
        return {name: observable.rewritten(expr) for (name, observable), expr in pairs}

    @functools.cached_property
    def expressions(self) -> tuple[sp.Expr, ...]:
        starts = [*self.start.values(), *self.hidden_start.values()]
        return *self.system.expressions, *starts, *(o.expr for o in self.observables.values())


@functools.lru_cache(maxsize=64)
def plan_for(model: MotionModel, start: Pairs, hidden: Pairs, asked: tuple[tuple[str, Observable], ...]) -> Plan:
    """The arguments are the entries of the user's dicts, so a dict that has changed gets another plan."""
    stages = [model.written, [value for _, value in start + hidden], [o.expr for _, o in asked]]
    written = tuple(expr for stage in stages for expr in stage)
    check_names(*written)
    check_fit_for_motion(*written)
    vectors = {state: plain(component) for state, component in start}
    scalars = {variable: at_start(plain(value), vectors) for variable, value in hidden}
    return Plan(model, written, disorder_of(*stages), vectors, scalars, all_observables(model, written, dict(asked)))


@functools.lru_cache(maxsize=64)
def without_noise_on(plan: Plan, cold: tuple[StateSymbol, ...]) -> Plan:
    """The plan in which these states get no noise."""
    return replace(plan, cold=cold)


def disorder_of(*stages: Sequence[sp.Basic]) -> tuple[Disorder, ...]:
    """The disorder in order of drawing: stage by stage, and by name within a stage.

    Labels come last in their stage, so that a model keeps its other disorder when it gets some.
    """
    ordered = (sorted(declared(Disorder, *stage), key=lambda s: isinstance(s, LabelsSymbol)) for stage in stages)
    return tuple(dict.fromkeys(symbol for stage in ordered for symbol in stage))
