"""The closed theory of a model as `RateEquations`: the overlaps of spins, a hierarchy, or Lanczos chains."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from replicatk.dynamics import jacobi
from replicatk.dynamics.hierarchy import Hierarchy
from replicatk.dynamics.lanczos import LanczosClosure
from replicatk.dynamics.spin_flow import SpinFlow
from replicatk.errors import TooLarge, UnsupportedModel
from replicatk.language import words
from replicatk.language.averages import at_large_size, site_average
from replicatk.language.indices import Index, reindex
from replicatk.language.nodes import Component, Inner, family_of
from replicatk.language.powers import leading
from replicatk.language.symbols import MatrixSymbol, N, StateSymbol, declared, is_dynamic, parameters_of, t
from replicatk.language.text import unused_name
from replicatk.numerics.formulas import graph
from replicatk.numerics.formulas.graph import Formula
from replicatk.semantics.arrays import Links
from replicatk.semantics.limit import Limit, at_infinite_size
from replicatk.semantics.model import Dynamics, MotionModel
from replicatk.semantics.observables import all_observables
from replicatk.semantics.sources import sources
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.semantics.system import Pairs, System, norm_of
from replicatk.solvers.attractors.equations import ClosureFormulas, RateEquations, Role
from replicatk.solvers.attractors.unrolling import Unrolling, with_gaussian_field
from replicatk.solvers.trajectory.evolve import Theory

# Each step of Newton's method takes all eigenvalues and singular values of the Jacobian.
MAX_VARIABLES = 256
_EVOLVE = "rk.evolve() and rk.simulate() run it in time, and rk.lyapunov() takes its samples."
# A quadrature is good to a few digits less than a sum.
_QUADRATURE_ROUNDING = 1e-13


class ClosureShape(NamedTuple):
    """What the equations take from the values of the parameters. All else is an argument."""

    # Pattern counts and shifts, and coefficients that need many digits.
    fixed: tuple[tuple[sp.Expr, float], ...]
    # For spins: the values whose weight is not 0.
    prior: Pairs
    # Whether the temperature is 0. Spins then follow a sign, and Lanczos chains have no covariance.
    is_cold: bool
    # For continuous states: parameters whose value of 0 may switch a confinement off.
    vanishing: frozenset[sp.Symbol]


def model_of(theory: Theory) -> MotionModel:
    return theory if isinstance(theory, MotionModel) else theory.model


@functools.lru_cache(maxsize=64)
def check_closed(theory: Theory) -> None:
    """Refuse all but finitely many equations that do not depend on time."""
    system = model_of(theory).system
    for memory in system.memories:
        raise UnsupportedModel(
            f"the kernel `{memory.kernel}` needs the whole history, so the theory does not close on finitely many "
            f"numbers. Use a sum of polynomials times exponentials, which has hidden variables. {_EVOLVE}"
        )
    if any(expr.has(t) for expr in system.expressions):
        raise UnsupportedModel(
            "the model depends on the time `rk.t`, so it has no fixed points or cycles of its own. Make the drive a "
            f"parameter. {_EVOLVE}"
        )
    if not system.update:
        sources(system.states.values(), system.scalars)
    is_cut = isinstance(theory, LanczosClosure) or getattr(theory, "order", None) is not None
    for matrix in [] if is_cut or system.update else declared(MatrixSymbol, *system.expressions):
        raise UnsupportedModel(
            f"the matrix `{matrix}` has a continuous spectrum, so the theory does not close on finitely many numbers. "
            f"Pass `rk.hierarchy(model).lanczos(depth)`, and compare depths. {_EVOLVE}"
        )


class FiniteClosure:
    """`products` are the families of inner products that are variables, each with its columns in x."""

    def __init__(self, theory: Theory, shape: ClosureShape) -> None:
        self.model, fixed = model_of(theory), dict(shape.fixed)
        symbols = sorted(parameters_of(*self.model.written) - {N, t} - fixed.keys(), key=str)
        self.formulas = ClosureFormulas({x: graph.argument(("parameter", k)) for k, x in enumerate(symbols)})
        self.unrolled = Unrolling({N: 1, **fixed, **self.formulas.parameters}, fixed)
        self.products: dict[Inner, range] = {}
        self.hidden: dict[sp.Symbol, range] = {}
        self.limit: Limit | None = None
        # The ρ = σ·σ/N of each state that a multiplier or a stiff potential holds on a sphere.
        self.pinned: dict[StateSymbol, sp.Expr] = {}
        self._observables = all_observables(self.model, self.model.written, {})
        if isinstance(self.model, SpinDynamics):
            self._of_spins(self.model, shape)
        elif isinstance(theory, LanczosClosure):
            cold = replace(theory.limit, temperatures=()).with_multipliers_solved()
            self._of_chains(replace(theory, limit=cold) if shape.is_cold else theory)
        else:
            assert isinstance(self.model, Dynamics)
            self._of_hierarchy(Hierarchy(self.model, getattr(theory, "order", None), averaged=True), shape)
        if not self.formulas.variables:
            raise UnsupportedModel(
                "this theory has no variable that moves. Give the model an overlap, or `.lanczos` the start."
            )
        self.equations = RateEquations(self.formulas)

    def _new_variables(self, count: int, role: Role, unit: sp.Expr = sp.S.One) -> range:
        columns = range(len(self.formulas.variables), len(self.formulas.variables) + count)
        if columns.stop > MAX_VARIABLES:
            raise TooLarge(
                f"the theory has at least {columns.stop} variables, and the limit for attractors is {MAX_VARIABLES}. "
                "Use fewer patterns or a smaller depth, or rk.evolve()."
            )
        self.formulas.variables += [graph.argument(("variable", k)) for k in columns]
        self.formulas.roles += [role] * count
        size = self.unrolled(unit)
        self.formulas.units += [graph.where(size > 0, size, 1)] * count
        return columns

    def _new_family(self, key: sp.Basic, indices: Sequence[Index], role: Role, unit: sp.Expr = sp.S.One) -> range:
        shape = self.unrolled.shape(indices)
        columns = self._new_variables(math.prod(shape), role, unit)
        for position, column in zip(np.ndindex(shape), columns, strict=True):
            self.unrolled.members[key, position] = self.formulas.variables[column]
        return columns

    def _add_rates(self, products: Pairs, system: System, reported: Mapping[str, sp.Expr]) -> None:
        """The hidden variables come last. `reported` has each quantity of a result in the closure's terms."""
        self.unrolled.definitions |= dict(system.multipliers)
        own = {x.symbol for x in self.model.own_hidden.values()}
        for x, _ in system.hidden:
            role = Role.HIDDEN if x.symbol in own else Role.OTHER
            self.hidden[x.symbol] = self._new_family(x.symbol, x.positions, role)
        rates = [(rate, declared(Index, product)) for product, rate in products]
        for rate, indices in [*rates, *((rate, x.positions) for x, rate in system.hidden)]:
            self.formulas.rates += self.unrolled.each_member(rate, indices)
        for name, expr in reported.items():
            indices = self._observables[name].indices if name in self._observables else ()
            self.formulas.quantities[name] = self.unrolled.shape(indices), self.unrolled.each_member(expr, indices)
        whole = sp.Tuple(*(rate for rate, _ in rates), *system.expressions)
        steps = whole.atoms(sp.sign, sp.Heaviside, sp.floor, sp.ceiling, sp.Mod)
        steps |= {x for x in whole.atoms(sp.Piecewise) if any(is_dynamic(condition) for _, condition in x.args)}
        self.formulas.jump = min(filter(is_dynamic, steps), key=str, default=None)

    def _of_spins(self, model: SpinDynamics, shape: ClosureShape) -> None:
        system = replace(model.system, temperatures=()) if shape.is_cold else model.system
        self.flow = flow = SpinFlow(model, system, [x.expr for x in self._observables.values()], shape.prior)
        rates, spread, variance = flow.overlap_rates
        self.unrolled.variance, self.unrolled.definitions[spread] = variance, sp.sqrt(variance)
        largest = sp.Max(*(abs(value) for value, _ in shape.prior))
        for product in rates:
            unit = largest * (largest if is_dynamic(product.left) else _length(product.left))
            self.products[product] = self._new_family(product, declared(Index, product), Role.OVERLAP, unit)
        smooth = tuple((product, with_gaussian_field(rate, spread)) for product, rate in rates.items())
        reported = {name: flow.limit(x.expr) for name, x in self._observables.items()}
        self._add_rates(smooth, system.rewritten((), flow.limit), reported)
        self.formulas.is_map, self.formulas.is_bounded = model.update == "parallel", True
        if variance != 0:
            self.formulas.rounding = _QUADRATURE_ROUNDING

    def _take_limit(self, vanishing: frozenset[sp.Symbol]) -> dict[str, sp.Expr]:
        """Returns what is reported, at N = ∞: the model's own quantities, and each norm that is free."""
        self.limit = limit = at_infinite_size(self.model.system, vanishing)
        self.pinned = {g.state: _pinned_norm(limit, g) for g, _ in limit.system.multipliers}
        self.formulas.is_bounded = self.pinned.keys() == limit.system.states.keys()
        reported = {name: at_large_size(limit.scalar(x.expr)) for name, x in self._observables.items()}
        for state in limit.system.states:
            if state not in self.pinned and norm_of(state) / N not in reported.values():
                reported[unused_name([f"{state.name}_norm"], reported)] = norm_of(state) / N
        return reported

    def _of_hierarchy(self, hierarchy: Hierarchy, shape: ClosureShape) -> None:
        reported = self._take_limit(shape.vanishing)
        assert self.limit is not None
        system = hierarchy.system_for(self.limit.system, reported.values())
        self.unrolled.members |= {(norm_of(state), ()): self.unrolled(rho) for state, rho in self.pinned.items()}
        moving = tuple(pair for pair in system.rates if (pair[0], ()) not in self.unrolled.members)
        for product, _ in moving:
            role = Role.NORM if product == norm_of(product.right) else Role.OTHER
            unit = sp.S.One
            if not (product.word or is_dynamic(product.left)):
                role, unit = Role.OVERLAP, _length(product.left) * sp.sqrt(self.pinned.get(product.right, 1))
            self.products[product] = self._new_family(product, declared(Index, product), role, unit)
        self._add_rates(moving, system, reported)
        self.formulas.margins = [self._bessel([state]) for state in self.limit.system.states]
        for pair in itertools.combinations(self.limit.system.states, 2):
            if Inner(pair[0], words.EMPTY, pair[1]) in self.products:
                self.formulas.margins.append(self._bessel(pair))

    def _bessel(self, states: Sequence[StateSymbol]) -> Formula:
        """The lowest eigenvalue of the Gram matrix of these states, and the fixed vectors that all overlap with."""
        lefts = dict.fromkeys(x.left for x in self.products if not is_dynamic(x.left))
        fixed = [base for base in lefts if all(Inner(base, words.EMPTY, state) in self.products for state in states)]
        blocks = []
        for first in [*fixed, *states]:
            row, own = [], declared(Index, first)
            for second in [*fixed, *states]:
                fresh = {index: index.fresh() for index in declared(Index, second)}
                product = at_large_size(Inner(first, words.EMPTY, reindex(second, fresh)))
                entries = np.array(self.unrolled.each_member(product, [*own, *fresh.values()]), dtype=object)
                row.append(entries.reshape(math.prod(self.unrolled.shape(own)), -1))
            blocks.append(row)
        return graph.lowest_eigenvalue(np.block(blocks).tolist())

    def _of_chains(self, closure: LanczosClosure) -> None:
        reported, unrolled, sites = self._take_limit(frozenset()), self.unrolled, closure.sites
        if sites > MAX_VARIABLES:
            self._new_variables(sites, Role.OTHER)
        unrolled.sites = sites
        for symbol, array in closure.own_arrays({matrix.scale: 1.0 for matrix in closure.matrices}).items():
            if isinstance(array, Links):
                unrolled.matrices[symbol] = array
            else:
                unrolled.vectors[symbol, ()] = array.tolist()
        for chain, _ in closure.system.rates:
            is_covariance = chain.base in closure.covariances.values()
            for position in np.ndindex(unrolled.shape(declared(Index, chain))):
                first = self._new_variables(1, Role.NORM if is_covariance else Role.OVERLAP).start
                self._new_variables(sites - 1, Role.OTHER)
                unrolled.vectors[family_of(chain.base), position] = self.formulas.variables[first:]
        reported = {name: closure.scalar(expr) for name, expr in reported.items()}
        self._add_rates((), closure.system, reported)
        self.formulas.rates[:0] = self.along_chains(dict(closure.system.rates))
        norms = {state: closure.scalar(norm_of(state) / N) - rho for state, rho in self.pinned.items()}
        self.formulas.constraints = unrolled.each(list(norms.values()))
        for (first_state, second_state), chain in closure.covariances.items():
            if first_state == second_state:
                self.formulas.margins += _variances(closure, unrolled.vectors[chain, ()])

    def along_chains(self, vectors: Mapping[Component, sp.Expr]) -> list[Formula]:
        """A vector for each chain, as a formula for each of the chains' variables."""
        found: list[Formula] = []
        for chain, vector in vectors.items():
            by_site = [self.unrolled.each_member(vector, declared(Index, chain), k) for k in range(self.unrolled.sites)]
            found += itertools.chain(*zip(*by_site, strict=True))
        return found


closure_of = functools.lru_cache(maxsize=32)(FiniteClosure)


def _length(base: sp.Basic) -> sp.Expr:
    """The root mean square of the entries of a fixed vector, or of the first of a family."""
    first = reindex(base, dict.fromkeys(declared(Index, base), 0))
    return sp.sqrt(site_average(first, first))


def _pinned_norm(limit: Limit, multiplier: sp.Symbol) -> sp.Expr:
    if multiplier not in limit.stiff:
        return sp.S.One
    norm, rho = norm_of(multiplier.state), sp.Dummy(positive=True)
    try:
        zeros = sp.solve(leading(limit.stiff[multiplier].xreplace({norm: N * rho}))[1], rho)
    except NotImplementedError:
        zeros = []
    if len(zeros) != 1 or is_dynamic(limit.pushes[multiplier].xreplace({norm: N})):
        raise UnsupportedModel(
            f"the sphere on which `{limit.stiff[multiplier]}` holds `{multiplier.state}` depends on the start. Write "
            f"the constraint with `rk.Multiplier`. {_EVOLVE}"
        )
    return zeros[0]


def _variances(closure: LanczosClosure, chain: Sequence[graph.Operand]) -> list[Formula]:
    """The variance of the noisy part along each eigenvector of a single matrix. With several, only their mean."""
    if len(closure.matrices) != 1:
        return [graph.as_formula(chain[0])]
    (matrix,) = closure.matrices
    links = jacobi.operators([matrix], closure.depth, {matrix.scale: 1.0})[matrix]
    dense = np.zeros((closure.sites, closure.sites))
    np.add.at(dense, (np.arange(closure.sites), links.targets), links.weights)
    vectors = np.linalg.eigh(dense if matrix.sign == 1 else 1j * dense)[1]
    rows = (vectors.conj() * vectors[0]).real.T.tolist()
    return [graph.total(graph.as_formula(x) * weight for weight, x in zip(row, chain, strict=True)) for row in rows]
