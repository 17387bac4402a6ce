"""Whether second moments suffice, and the process in the form in which they do.

In that form every vector is a linear combination, and every average is one of a product of two. A nonlinear function of
a Gaussian variable is a product of its own: it is a multiple of that variable, plus a remainder that is uncorrelated
with all that is Gaussian. So it may go anywhere but into another nonlinear function.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import sympy as sp

from replicatk.dynamics.mean_field.rule import WITH_DISORDER, remembered_kind, rule_for
from replicatk.language import algebra, words
from replicatk.language.functions import corner_arguments
from replicatk.language.indices import Index
from replicatk.language.nodes import ONES, Component, Inner, Sitewise, family_of, on_site
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import GivenSymbol, RandomSymbol, StateSymbol, declared, is_dynamic
from replicatk.semantics.process import SITES, Kind, Process, ProcessVariable, Product, space_of


@dataclass(frozen=True, eq=False)
class LinearClosure:
    process: Process
    # The functions of listed disorder, which never change, under the symbols that they have in the process.
    fixed: Mapping[GivenSymbol, Sitewise]

    @property
    def route(self) -> str:
        return "Gaussian" if any(product.kind == "map" for product in self.process.products.values()) else "closed"


class _NeedsSamples(Exception):
    pass


@functools.lru_cache(maxsize=32)
def closure_of(process: Process, vanishing: frozenset[sp.Symbol] = frozenset()) -> LinearClosure | None:
    """None if the process must be sampled. The `vanishing` parameters are 0."""
    if process.system.update:
        return None
    linear = _Linearisation(process, vanishing)
    try:
        closure = LinearClosure(linear.process(), {symbol: base for base, symbol in linear.fixed.items()})
    except _NeedsSamples:
        return None
    return closure if _has_gaussian_arguments(closure.process, vanishing) else None


class _Linearisation:
    def __init__(self, process: Process, vanishing: frozenset[sp.Symbol]) -> None:
        self.original, self.zeros = process, dict.fromkeys(vanishing, sp.S.Zero)
        self.products: dict[ProcessVariable, Product] = {}
        self.fixed: dict[Sitewise, GivenSymbol] = {}

    def process(self) -> Process:
        old = self.original
        rates = tuple((x, self.vector(rate, space_of(x.base))) for x, rate in old.system.rates)
        system = old.system.rewritten(rates, self.scalar, temperatures=old.system.temperatures)
        start = {x: self.vector(v, space_of(x.base)) if on_site(x) else self.scalar(v) for x, v in old.start.items()}
        observables = {
            name: o.rewritten(self.vector(o.expr, SITES) if o.is_vector else self.scalar(o.expr))
            for name, o in old.observables.items()
        }
        stiff = {g: (growing, self.scalar(push)) for g, (growing, push) in old.stiff.items()}
        means = {mean: self.scalar(value) for mean, value in old.means.items()}
        changes = {"start": start, "observables": observables, "stiff": stiff, "means": means}
        return replace(old, system=system, products=self.products, **changes)  # type: ignore[arg-type]

    def _product(self, kind: Kind, by: sp.Basic, operand: sp.Expr, space: int) -> sp.Expr:
        product = Product(kind, by, operand)
        for local, known in self.products.items():
            if known == product:
                return local.component
        self.products[local := ProcessVariable(f"{kind}{len(self.products)}", 0, space, 1)] = product
        return local.component

    def _ones(self, space: int) -> sp.Expr:
        return self._product("ones", sp.Integer(space), sp.S.Zero, space)

    def _is_ones(self, base: sp.Basic) -> bool:
        return base in self.original.products and self.original.products[base].kind in ("ones", "weighted")

    def vector(self, component: sp.Expr, space: int) -> sp.Expr:
        terms = (x for x in algebra.terms(component) if x.coefficient.xreplace(self.zeros) != 0 or x.indices)
        return sp.Add(*(PatternSum(self.scalar(x.coefficient) * self._base(x.base, space), *x.indices) for x in terms))

    def _base(self, base: sp.Basic, space: int) -> sp.Expr:
        if base == ONES or self._is_ones(base):
            return self._ones(space)
        if isinstance(base, Sitewise):
            return self._function(base.expr, space)
        if base in self.original.products and base not in self.products:
            product = self.original.products[base]
            operand = self.vector(product.operand, operand_space(product))
            if operand == 0:
                return sp.S.Zero
            self.products[base] = product._replace(operand=operand)
        return Component(words.EMPTY, base)

    def _function(self, expr: sp.Expr, space: int) -> sp.Expr:
        entries = algebra.outermost(expr, Component)
        plain = expr.xreplace({entry: sp.S.One for entry in entries if self._is_ones(entry.base)})
        if plain != expr or list(algebra.terms(expr)) != [algebra.VectorTerm(1, words.EMPTY, Sitewise(expr))]:
            return self.vector(plain, space)
        if declared(Index, expr):
            raise _NeedsSamples
        if not is_dynamic(expr) and all(family_of(entry.base).values for entry in entries):
            symbol = self.fixed.setdefault(Sitewise(expr), GivenSymbol(f"function{len(self.fixed)}", 0))
            return Component(words.EMPTY, symbol)
        corners = [x for x in corner_arguments(expr) if on_site(x) and not x.is_positive]
        if corners or any(map(on_site, expr.atoms(sp.floor, sp.ceiling, sp.Mod))):
            raise _NeedsSamples  # its series in Hermite polynomials converges too slowly
        arguments: set[sp.Expr] = set()

        def on_nodes(node: sp.Basic) -> sp.Basic:
            if not isinstance(node, sp.Expr) or not on_site(node):
                return self.scalar(node) if not on_site(node) else node.func(*map(on_nodes, node.args))
            if any(isinstance(term.base, Sitewise) and term.base != ONES for term in algebra.terms(node)):
                if isinstance(node, PatternSum):
                    raise _NeedsSamples
                return node.func(*map(on_nodes, node.args))
            parts = algebra.coefficients(node)
            constant, factor = parts.pop(1, sp.S.Zero), sp.S.One
            argument = sp.Add(*(weight * part for part, weight in parts.items()))
            if len(parts) == 1:
                ((argument, factor),) = parts.items()
            arguments.add(nodes := self._product("nodes", sp.Integer(space), self.vector(argument, space), space))
            return self.scalar(constant) + self.scalar(factor) * nodes

        values = on_nodes(expr)
        if len(arguments) > 1:
            raise _NeedsSamples
        return self._product("map", arguments.pop().base, values, space)

    def scalar(self, expr: sp.Basic) -> sp.Expr:
        return algebra.map_leaves(expr, self._inner)

    def _inner(self, product: Inner) -> sp.Expr:
        space = max(map(space_of, declared(StateSymbol, product)), default=SITES)
        if any(map(self._is_ones, (product.left, product.right))):
            space = space_of(product.left if self._is_ones(product.left) else product.right)
        sides = [Component(words.EMPTY, x) for x in (product.left, product.right) if x != ONES and not self._is_ones(x)]
        if len(sides) == 1:
            (whole,) = sides
            sides = [whole.base] * 2 if whole.is_Pow and whole.exp == 2 else list(sp.Mul.make_args(whole))
            sides = sides if len(sides) == 2 else [whole]
        left, right = (self.vector(side, space) for side in [*sides, sp.S.One, sp.S.One][:2])
        if declared(Index, right):
            left, right = right, left
        # Fixed vectors are given in an orthonormal basis.
        is_plain = any(not any(isinstance(x.base, StateSymbol) for x in algebra.terms(v)) for v in (left, right))
        if not is_plain and declared(Index, right):
            raise _NeedsSamples
        return algebra.dot(left, right if is_plain else self._product("weighted", left, right, space))


def operand_space(product: Product) -> int:
    if product.kind in ("matrix", "tensor", "projection"):
        return SITES
    return space_of(next(local for local in declared(ProcessVariable, product.operand) if space_of(local) != SITES))


def _has_gaussian_arguments(process: Process, vanishing: frozenset[sp.Symbol]) -> bool:
    """Follow all that is not Gaussian through the rates and the memories."""
    products, zeros = process.products, dict.fromkeys(vanishing, sp.S.Zero)
    shifted = {space_of(local) for local, product in products.items() if product.kind == "shift"}
    if any(space_of(local) in shifted for local, product in products.items() if product.kind in ("ones", "map")):
        return False  # a chain of patterns holds only what differs from place to place

    inputs = {x.base: [rate, process.start.get(x, sp.S.Zero)] for x, rate in process.system.rates}
    for local, product in products.items():
        inputs[local] = [product.operand]
        if product.kind in WITH_DISORDER:
            # What never moves, such as a teacher, responds to nothing.
            has_memory = rule_for(product).feedback.xreplace(zeros) != 0 and is_dynamic(product.operand)
            remembered = (p for p in products.values() if (p.kind, p.by) == (remembered_kind(product), product.by))
            inputs[local] = [p.operand for p in remembered if has_memory]
    others = {local for local, product in products.items() if product.kind == "map"}

    def is_gaussian(vector: sp.Expr) -> bool:
        bases = [family_of(term.base) for term in algebra.terms(vector)]
        return not any(
            x in others or isinstance(x, GivenSymbol) or (isinstance(x, RandomSymbol) and x.values) for x in bases
        )

    while found := {x for x, vectors in inputs.items() if x not in others and not all(map(is_gaussian, vectors))}:
        others |= found
    return all(is_gaussian(product.operand) for product in products.values() if product.kind == "nodes")
