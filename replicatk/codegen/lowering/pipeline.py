"""A closed system and its observables to a whole program."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import sympy as sp

from replicatk.codegen.lowering import spheres
from replicatk.codegen.lowering.glauber import single_update
from replicatk.codegen.lowering.layout import Layout, lay_out
from replicatk.codegen.lowering.program import (
    ONE,
    SITE,
    SITES,
    ArgumentWatch,
    Array,
    Assign,
    Extent,
    Function,
    Held,
    Load,
    Program,
    Stack,
    Statement,
    axes_of,
    operands,
    output,
)
from replicatk.codegen.lowering.spins import parallel_update
from replicatk.codegen.lowering.statements import Lowering, Setup, identifier
from replicatk.codegen.lowering.watch import watched_arguments
from replicatk.codegen.scalars import check_supported
from replicatk.language import algebra
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.nodes import Component, Inner, family_of, on_site
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import Declared, N, StateSymbol, declared, is_dynamic, t
from replicatk.semantics.observables import Observable
from replicatk.semantics.overflow.ranges import is_exponential
from replicatk.semantics.overflow.rewriting import Stabiliser
from replicatk.semantics.system import System, norm_of

# Each collective scalar that is held costs one more evaluation of the rates in every step.
_MAX_COLLECTIVE = 6


class _Holding(Lowering):
    """Takes each collective scalar from `q`, where that has a number for it."""

    def __init__(self, system: System, layout: Layout, setup: Setup, scalars: Sequence[sp.Expr]) -> None:
        super().__init__(setup, layout.stored, dict(system.multipliers))
        self.q = Array("q", Extent(str(len(scalars))))
        self._scalars = list(scalars)
        self.stabiliser = Stabiliser(lambda leaf: leaf in scalars or layout.stored(leaf) is not None)

    def lower(self, expr: sp.Basic) -> sp.Basic:
        value = super().lower(expr)
        if expr not in self._scalars:
            return value
        return _scale(expr) * self._array(Held(self.q(self._scalars.index(expr)), value / _scale(expr)))


def lower(
    system: System, observables: Sequence[Observable], loop: str | None = None, control: str | None = None
) -> Program:
    check_supported(*system.expressions, *(observable.expr for observable in observables))
    layout, setup = lay_out(system), Setup(system.linked)
    scalars = [] if system.update else _collective(system)

    def lowered(outputs: dict[Load, sp.Expr], held: Sequence[sp.Expr] = ()) -> _Holding:
        body = _Holding(system, layout, setup, held)
        for target, expr in outputs.items():
            if expr != target:
                body.write(target, expr)
        return body

    def function(name: str, purpose: str, outputs: dict[Load, sp.Expr], body: Lowering | None = None) -> Function:
        views = {"y": layout.arrays, "out": tuple(element.array for element in outputs)}
        return Function(name, purpose, views, tuple((body or lowered(outputs)).statements))

    collected = {output(k, []): leaf / _scale(leaf) for k, leaf in enumerate(scalars)}
    observed = {output_for(k, o): o.expr for k, o in enumerate(observables)}
    rates = _numbered(layout.rates)
    rates_body = lowered(rates, scalars)
    watched = _watched(system, layout, observables, rates_body, control)
    for argument, _ in watched:
        target = output(len(rates), axes_of(argument))
        rates[target] = argument
        rates_body.statements.append(Assign(target, argument))

    purpose = "dy/dt."
    if system.update:
        purpose = "The local field." if system.rates else "y one step later."
    functions = [
        function("collect", "The collective scalars q, which a stiff scheme solves for.", collected),
        function("rates", purpose, rates, rates_body),
        function("observe", "The observables.", observed, lowered(observed, scalars)),
        *(function(*arguments) for arguments in _for_schemes(system, layout, loop, control)),
        *([parallel_update(system, layout, setup)] if loop == "parallel" else []),
    ]
    inlined = single_update(system, layout, setup) if loop == "glauber" else {}
    _fill_tables(layout, setup)
    program = assembled(system, layout, setup, functions, inlined, loop)
    return replace(program, control=control, watched=tuple(watch for _, watch in watched))


def _watched(
    system: System, layout: Layout, observables: Sequence[Observable], body: _Holding, control: str | None
) -> list[tuple[sp.Expr, ArgumentWatch]]:
    """The arguments that the integrator watches, from the innermost on."""
    if control is None or (control == "fixed" and not system.temperatures):
        return []
    checked = (observable.expr for observable in observables if observable.is_watched)
    for expr in (*checked, *(temperature for _, temperature in system.temperatures if temperature.has(t))):
        body.value(body.stabiliser.stable(expr))
    norms = [body.value(norm_of(state) / N).array for state in system.spheres]
    found = watched_arguments(body.statements, [*layout.arrays, body.q], norms)

    def is_wanted(watch: ArgumentWatch) -> bool:
        if control == "fixed":  # where they only decide when the step is reviewed
            return not watch.has_state
        if watch.has_own_site:
            return True
        # In equations of scalars alone, the sites are the terms of an average, and that is smooth.
        return bool(system.rates) or not (watch.is_by_site and watch.has_state)

    pairs = ((argument, watch) for argument, watches in found.items() for watch in watches if is_wanted(watch))
    return sorted(pairs, key=lambda pair: pair[1].depth)


def _numbered(elements: dict[Load, sp.Expr]) -> dict[Load, sp.Expr]:
    return {output(k, axes_of(element)): expr for k, (element, expr) in enumerate(elements.items())}


def _for_schemes(
    system: System, layout: Layout, loop: str | None, control: str | None
) -> Iterator[tuple[str, str, dict[Load, sp.Expr]]]:
    """The name, purpose and outputs of the functions that spheres, noise and memories need."""
    outputs = list(_numbered(layout.rates))

    def for_all(vectors: Iterable[sp.Expr], others: Iterable[sp.Expr]) -> dict[Load, sp.Expr]:
        return dict(zip(outputs, itertools.chain(vectors, others), strict=False))

    if system.spheres:
        projected = (spheres.projected(state, system) for state in system.states)
        yield "project", "y, put back on its spheres. `out` may be `y`.", for_all(projected, system.scalar_variables)
    if system.memories and loop not in (None, "glauber") and control != "adaptive":
        yield "signals", "What the memories take in.", _numbered(layout.signals)
    if not system.temperatures or loop not in ("euler", "heun"):
        return
    clipped = (sp.Max(x, 0) if x.has(t) else x for _, x in system.temperatures)
    yield "amplitudes", "The strength of each noise.", {output(k, []): sp.sqrt(2 * x) for k, x in enumerate(clipped)}
    if system.spheres and not spheres.is_radial(system):
        slides = for_all(spheres.slides(system).values(), itertools.repeat(sp.S.Zero))
        yield "slide", "The move along the multipliers that takes y towards its spheres.", slides
    elif system.spheres and loop == "heun":
        # An element of `out` stands for the component of a vector here.
        pairs = zip(system.states, outputs, strict=False)
        stretched = (spheres.stretched(s, rate, system) if s in system.spheres else rate for s, rate in pairs)
        yield "stretch", "Turn `out`, the rates on the spheres, into those at y.", for_all(stretched, [])


def _collective(system: System) -> list[sp.Expr]:
    """The scalars through which a coefficient such as u(σ·σ − N) can be stiff, norms first."""
    rates = [rate for _, rate in system.rates]
    leaves = dict.fromkeys(leaf for rate in rates for leaf in algebra.outermost(rate, Inner, PatternSum))
    moving = [leaf for leaf in leaves if is_dynamic(leaf) and not on_site(leaf) and not declared(Index, leaf)]
    moving = [leaf for leaf in moving if not is_exponential(leaf)]  # such a sum may not fit into one number
    free = [
        leaf for leaf in moving if leaf not in map(norm_of, system.spheres) and not leaf.has(*dict(system.multipliers))
    ]
    norms = [leaf for leaf in free if all(_is_norm(product) for product in algebra.outermost(leaf, Inner))]
    is_vectorial = bool(rates) and all(isinstance(variable, Component) for variable, _ in system.rates)
    return list(dict.fromkeys(norms + free if is_vectorial else norms))[:_MAX_COLLECTIVE]


def _is_norm(product: Inner) -> bool:
    return not product.word and all(isinstance(family_of(side), StateSymbol) for side in (product.left, product.right))


def _scale(leaf: sp.Expr) -> sp.Expr:
    return N if isinstance(leaf, Inner) else sp.S.One


def _fill_tables(layout: Layout, setup: Setup) -> None:
    """Tables come last in the set-up, so that the functions' source is the same at every order."""
    lowering = Lowering(setup, layout.stored, {})
    for element, values in layout.tables.items():
        lowered = tuple(lowering.lower(lowering.stabiliser.stable(value)) for value in values)
        setup.statements.append(Stack(element, lowered))
        setup.constant.add(element.array)


def output_for(number: int, observable: Observable) -> Load:
    """The general element of the output that holds an observable. The site is the last axis of a vector."""
    return output(number, [*observable.indices, SITE] if observable.is_vector else observable.indices)


def assembled(
    system: System,
    layout: Layout,
    setup: Setup,
    functions: list[Function],
    inlined: dict[str, Function],
    loop: str | None,
) -> Program:
    running = [statement for function in [*functions, *inlined.values()] for statement in function.body]
    nodes = _nodes([*running, *setup.statements])
    counts = [node.period for node in nodes if isinstance(node, Index | Position | CyclicDelta)]
    counts += [array.extents[0] for arrays in setup.inputs.values() for array in arrays if len(arrays) == 1]
    counts += [extent for array in layout.rates for extent in array.array.extents if extent != ONE]
    symbols = [node for node in nodes if node.is_Symbol and not isinstance(node, Declared) and node not in (N, t)]
    extents = {SITES: "sites"} | {rows: rows.name for rows in layout.rows}
    extents |= {count: f"count{k}" for k, count in enumerate(c for c in dict.fromkeys(counts) if c not in extents)}
    heated = {} if system.update else dict(system.temperatures)
    return Program(
        parameters={N: "N"} | {s: identifier(f"p{k}", s.name) for k, s in enumerate(sorted(symbols, key=str))},
        extents=extents,
        rows=layout.rows,
        inputs=setup.inputs,
        setup=tuple(setup.statements),
        data=tuple(sorted((node for node in _nodes(running) if node in setup.constant), key=str)),
        functions={function.name: function for function in functions},
        variables=tuple(layout.variables),
        is_autonomous=not any(expr.has(t) for expr in system.expressions),
        loop=loop,
        control=None,
        watched=(),
        inlined=inlined,
        noisy=tuple(k for k, state in enumerate(system.states if system.temperatures else []) if state in heated),
        memories=system.memories,
    )


def _nodes(statements: list[Statement]) -> list[sp.Basic]:
    expressions = [expr for statement in statements for expr in (statement.target, *operands(statement))]
    return list(dict.fromkeys(node for expr in expressions for node in _walk(expr)))


def _walk(expr: sp.Basic) -> list[sp.Basic]:
    """All nodes, except those of a count, which is passed as a whole."""
    arguments = expr.args[:1] if isinstance(expr, Position | CyclicDelta) else expr.args
    return [expr, *(node for argument in arguments for node in _walk(argument))]
