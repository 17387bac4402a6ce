"""A closed system and its observables to a whole program."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import sympy as sp

from replicatk.codegen.lowering import spheres
from replicatk.codegen.lowering.glauber import single_update
from replicatk.codegen.lowering.layout import Layout, lay_out
from replicatk.codegen.lowering.program import (
    ONE,
    SITE,
    SITES,
    Array,
    Extent,
    Function,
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
from replicatk.codegen.scalars import check_supported
from replicatk.language import algebra
from replicatk.language.indices import CyclicDelta, Index, Position
from replicatk.language.nodes import Component, Inner, family_of, on_site
from replicatk.language.sums import PatternSum
from replicatk.language.symbols import Declared, N, StateSymbol, declared, is_dynamic, t
from replicatk.semantics.observables import Observable
from replicatk.semantics.overflow.ranges import is_exponential
from replicatk.semantics.system import System, norm_of

# Each collective scalar costs one more evaluation of the rates in every step.
_MAX_COLLECTIVE = 6


def lower(system: System, observables: Sequence[Observable], loop: str | None = None) -> Program:
    check_supported(*system.expressions, *(observable.expr for observable in observables))
    layout, setup = lay_out(system), Setup(system.linked)
    scalars = [] if system.update else _collective(system)
    q = Array("q", Extent(str(len(scalars))))
    held = {leaf: _scale(leaf) * q(k) for k, leaf in enumerate(scalars)}

    def function(name: str, purpose: str, outputs: dict[Load, sp.Expr], reads_q: bool = False) -> Function:
        stored = (lambda leaf: held[leaf] if leaf in held else layout.stored(leaf)) if reads_q else layout.stored
        body = Lowering(setup, stored, dict(system.multipliers))
        for target, expr in outputs.items():
            if expr != target:
                body.write(target, expr)
        views = {"y": layout.arrays, "out": tuple(element.array for element in outputs)}
        return Function(name, purpose, views, tuple(body.statements))

    collected = {output(k, []): leaf / _scale(leaf) for k, leaf in enumerate(scalars)}
    rates = _numbered(layout.rates)
    observed = {output(k, [*o.indices, *[SITE] * o.is_vector]): o.expr for k, o in enumerate(observables)}
    purpose = "dy/dt." if not system.update else "The local field." if system.rates else "y one step later."
    functions = [
        function("collect", "The collective scalars q, which a stiff scheme solves for.", collected),
        function("rates", purpose, rates, True),
        function("observe", "The observables.", observed, True),
        *(function(*arguments) for arguments in _for_schemes(system, layout, loop)),
        *([parallel_update(system, layout, setup)] if loop == "parallel" else []),
    ]
    inlined = single_update(system, layout, setup) if loop == "glauber" else {}
    _fill_tables(layout, setup)
    return _assembled(system, layout, setup, functions, inlined, loop)


def _numbered(elements: dict[Load, sp.Expr]) -> dict[Load, sp.Expr]:
    return {output(k, axes_of(element)): expr for k, (element, expr) in enumerate(elements.items())}


def _for_schemes(system: System, layout: Layout, loop: str | None) -> Iterator[tuple[str, str, dict[Load, sp.Expr]]]:
    """The name, purpose and outputs of the functions that spheres, noise and memories need."""
    outputs = list(_numbered(layout.rates))

    def for_all(vectors: Iterable[sp.Expr], others: Iterable[sp.Expr]) -> dict[Load, sp.Expr]:
        return dict(zip(outputs, itertools.chain(vectors, others), strict=False))

    if system.spheres:
        projected = (spheres.projected(state, system) for state in system.states)
        yield "project", "y, put back on its spheres. `out` may be `y`.", for_all(projected, system.scalar_variables)
    if system.memories and loop not in (None, "glauber"):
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
    return list(dict.fromkeys(norms + free * is_vectorial))[:_MAX_COLLECTIVE]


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


def _assembled(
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
