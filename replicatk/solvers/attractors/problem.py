"""A question about attractors: the theory, the values of its parameters, and a start or a place to look."""

import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from replicatk.codegen.flow import evaluate
from replicatk.dynamics.hierarchy import Hierarchy
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.dynamics.spin_flow import SpinFlow
from replicatk.errors import InvalidInput
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.precise import Precise
from replicatk.language.symbols import HiddenSymbol, N, VectorSymbol, declared, parameters_of, t
from replicatk.language.vectors import NonScalar
from replicatk.results.provenance import described
from replicatk.semantics import parameters
from replicatk.semantics.arguments import Initial, Params
from replicatk.semantics.arrays import as_array
from replicatk.semantics.laws import check_weights, outcomes_at
from replicatk.semantics.limit import check_confined
from replicatk.semantics.misplaced import misplaced
from replicatk.semantics.model import MotionModel, plain
from replicatk.semantics.observables import Observable
from replicatk.semantics.parameters import Values
from replicatk.semantics.sources import sources
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.semantics.start import read_hidden_start, read_start
from replicatk.semantics.system import Pairs, norm_of
from replicatk.solvers.attractors.closures import ClosureShape, check_closed, closure_of, model_of
from replicatk.solvers.trajectory.evolve import Theory, evolve
from replicatk.solvers.trajectory.spins import check_decided

MOTIONS = (MotionModel, Hierarchy, LanczosClosure, SpinFlow)
# A guess for overlaps and hidden variables, each under its object or its name.
Near = Mapping[NonScalar | sp.Expr | str, ArrayLike]


@functools.lru_cache(maxsize=64)
def _structure(model: MotionModel) -> tuple[frozenset[sp.Symbol], list[sp.Symbol], list[Precise], bool]:
    """Its parameters, those that count or shift patterns, its precise coefficients, and whether it holds N."""
    whole = sp.Tuple(*model.system.expressions, *model.written)
    counting = [x.period for x in declared(VectorSymbol, whole)] + [x.period for x in whole.atoms(Index)]
    counting += [period for x in declared(HiddenSymbol, whole) for period in x.periods]
    counts = parameters_of(*counting, *whole.atoms(Position, CyclicDelta)) - {N}
    own = frozenset(parameters_of(*model.written) - {N, t})
    return own, sorted(counts, key=str), sorted(whole.atoms(Precise), key=str), sp.Tuple(*model.written).has(N)


@functools.lru_cache(maxsize=64)
def _described(theory: Theory) -> dict[str, str]:
    model, closure = model_of(theory), "exact"
    if isinstance(theory, LanczosClosure):
        closure = f"Lanczos, of depth {theory.depth}"
    elif isinstance(theory, Hierarchy) and theory.order is not None:
        closure = f"truncated at order {theory.order}"
    return described(model, model.written) | {"closure": closure}


def _prior(model: SpinDynamics, values: Values) -> Pairs:
    return outcomes_at(model.spins, values) if model.spins.is_weighted else _equal_prior(model)


@functools.lru_cache(maxsize=64)
def _equal_prior(model: SpinDynamics) -> Pairs:
    return model.spins.outcomes


class Question:
    """A theory, and the start if there is one, before any parameter has a value."""

    def __init__(self, theory: Theory, verb: str, initial: Initial | None = None) -> None:
        if not isinstance(theory, MOTIONS):
            raise misplaced(theory, verb, "an `rk.Dynamics`, an `rk.SpinDynamics` or a closed system")
        check_closed(theory)
        self.theory, self.model, self.initial = theory, model_of(theory), initial
        self.parameters = _structure(self.model)[0]
        if initial is not None:
            starts = [*read_start(self.model, initial)[0].items(), *read_hidden_start(self.model, initial)[0]]
            self.parameters |= parameters_of(*(start for _, start in starts)) - {N, t}

    def read(self, keywords: Mapping[str, float], params: Params, varied: Collection[sp.Symbol] = ()) -> Values:
        """The values of all parameters but the `varied` ones."""
        if "N" in keywords:
            raise InvalidInput("the theory is at N = ∞, so leave `N` out.")
        given = parameters.match(self.parameters, keywords, params)
        for symbol in varied:
            if symbol in given:
                raise InvalidInput(f"`{symbol}` is varied, so it takes no value of its own. Leave that out.")
        parameters.require(self.parameters, [*given, *varied], self.parameters)
        return {symbol: parameters.checked(symbol, value) for symbol, value in given.items()}


class AttractorProblem:
    """The equations that hold for all of some sets of values, between which only the `varied` parameters differ."""

    def __init__(self, question: Question, points: Sequence[Values], varied: Collection[sp.Symbol] = ()) -> None:
        self.question, self.model, self.attributes = question, question.model, _described(question.theory)
        shapes = [self._shape(values, varied) for values in points]
        is_cold, has_spins = all(shape.is_cold for shape in shapes), bool(self.model.system.update)
        if has_spins and not is_cold and any(shape.is_cold for shape in shapes):
            raise InvalidInput("for spins T = 0 is a limit of its own, and no part of a range. Start at a small T.")
        prior = max((shape.prior for shape in shapes), key=len)
        self.closure = closure_of(question.theory, shapes[0]._replace(prior=prior, is_cold=is_cold))
        self.equations, limit = self.closure.equations, self.closure.limit
        for values in points:
            if has_spins and is_cold:
                check_decided(self.closure.flow.undecided(), values)
            for g in limit.stiff if limit else ():
                assert limit is not None
                rho = self.closure.pinned[g.state]
                push = limit.pushes[g].xreplace({norm_of(g.state): N * rho})
                check_confined(g.state, *(parameters.with_values(x, values) for x in (limit.stiff[g], rho, push)))

    def _shape(self, values: Values, varied: Collection[sp.Symbol]) -> ClosureShape:
        model, (_, counts, precise, holds_size) = self.model, _structure(self.model)
        for symbol in set(counts).intersection(varied):
            raise InvalidInput(f"`{symbol}` counts or shifts patterns, so it cannot vary. rk.sweep() takes a list.")
        check_weights(model.written, values)
        temperatures = [parameters.value_of(x, {N: 1, **values}) for _, x in model.system.temperatures]
        if min(temperatures, default=0) < 0:
            raise InvalidInput(f"the temperature comes out as {min(temperatures):g}. It must be at least 0.")
        fixed = [(symbol, values[symbol]) for symbol in counts]
        for node in precise:
            if node.free_symbols.isdisjoint(varied):
                fixed.append((node, float(evaluate([Observable(node)], {**values, N: 1}, {})[0])))
        if isinstance(model, SpinDynamics):
            return ClosureShape(tuple(fixed), _prior(model, values), not any(temperatures), frozenset())
        vanishing = (symbol for symbol, value in values.items() if holds_size and value == 0 and symbol not in varied)
        is_cold = isinstance(self.question.theory, LanczosClosure) and not any(temperatures)
        return ClosureShape(tuple(fixed), (), is_cold, frozenset(vanishing))

    def named(self, values: Values, p: np.ndarray) -> dict[str, float]:
        """The parameters of a result, with those that the row p holds taken from there."""
        values = {**values, **dict(zip(self.equations.parameters, p.tolist(), strict=False))}
        return dict(sorted((symbol.name, value) for symbol, value in values.items()))

    def start(self, values: Values) -> np.ndarray:
        """The variables at time 0. The memory of a kernel is empty."""
        closure, theory, initial = self.closure, self.question.theory, self.question.initial
        observe = {f"variable {k}": product / N for k, product in enumerate(closure.products)}
        first = evolve(theory, t=[0], initial=initial, observe=observe, backend="numpy", progress=False, params=values)
        x = np.zeros(self.equations.size)
        for name, columns in zip(observe, closure.products.values(), strict=True):
            x[columns] = first.variables[name].values.ravel()
        for name, variable in self.model.own_hidden.items():
            x[closure.hidden[variable.symbol]] = first.variables[name].values.ravel()
        if isinstance(theory, LanczosClosure):
            chains = self._starting_chains(theory, values)
            x[: len(chains)] = chains
        return x

    def _starting_chains(self, theory: LanczosClosure, values: Values) -> np.ndarray:
        assert self.closure.limit is not None
        written = {state: plain(vector) for state, vector in read_start(self.model, self.question.initial)[0].items()}
        start = {state: self.closure.limit.vector(vector) for state, vector in written.items()}
        if not {*sources(start.values())} <= {*theory.sources}:
            raise InvalidInput("the start holds vectors that this closure lacks. Use `.lanczos(depth, initial)`.")
        own = {symbol: value for symbol, value in values.items() if symbol not in self.equations.parameters}
        chains = {chain: parameters.with_values(x, own) for chain, x in theory.coordinates(start).items()}
        arguments = self.equations.arguments(np.zeros((1, self.equations.size)), self.equations.row(values))
        return self.equations.function(self.closure.along_chains(chains))(arguments)[0]

    def place(self, near: Near) -> dict[int, float]:
        """The value that `near` gives to each of some columns of x. A family's other members are 0."""
        formulas = self.equations.formulas
        columns = {variable: k for k, variable in enumerate(formulas.variables)}
        own = {name: x for name, (_, x) in formulas.quantities.items() if all(member in columns for member in x)}
        if hasattr(near, "eigenvalues"):  # a fixed point, perhaps at other parameters
            near = {name: near[name] for name in own}
        if not isinstance(near, Mapping) or not near:
            raise InvalidInput(f"`near` must be a dict that gives values to some of {list(own)}, not {near!r}.")
        found: dict[int, float] = {}
        for key, value in near.items():
            if (name := str(key)) not in own:
                raise InvalidInput(f"`near` takes values for the variables {list(own)}, and `{name}` is none of them.")
            entries = as_array(value, f"the value of `{name}` in `near`").ravel().tolist()
            if len(entries) > len(own[name]):
                raise InvalidInput(f"`{name}` has {len(own[name])} entries, but `near` gives {len(entries)}.")
            entries += [0.0] * (len(own[name]) - len(entries))
            found |= {columns[member]: entry for member, entry in zip(own[name], entries, strict=True)}
        return found
