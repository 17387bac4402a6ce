"""A process with a tangent vector, which meets the same disorder.

At N = ∞ no average changes along a random direction. In a population each does by 1/√M, and that is kept: without it a
mode that only a multiplier holds would grow from that seed.
"""

import functools
from dataclasses import replace

import sympy as sp

from replicatk.language import algebra, words
from replicatk.language.hidden import Neuron
from replicatk.language.nodes import Component, Inner
from replicatk.language.symbols import HiddenSymbol, N, StateSymbol
from replicatk.semantics.process import SITES, Process, ProcessVariable, space_of
from replicatk.semantics.tangent import difference_weights, variation

# A further detail of a symbol, which tells it from any that a user or the derivation has made.
_PARTNER, _DISPLACED = 2, 3


def partner(variable: StateSymbol) -> ProcessVariable:
    return ProcessVariable(f"delta_{variable.name}", 0, space_of(variable), _PARTNER)


def _hidden_partner(neuron: Neuron) -> Neuron:
    return Neuron(HiddenSymbol(f"delta_{neuron.symbol.name}", *neuron.symbol.details, _PARTNER), *neuron.positions)


@functools.lru_cache(maxsize=16)
def with_tangent(process: Process, varied: tuple[str, ...]) -> Process:
    """Each variable gets a partner, which starts at 0. The `varied` observables become their changes."""
    system, products = process.system, dict(process.products)

    def change(expr: sp.Expr) -> sp.Expr:
        return variation(expr, of_leaf)

    @functools.cache
    def of_leaf(leaf: sp.Expr) -> sp.Expr:
        if isinstance(leaf, Inner):
            left, right = Component(words.EMPTY, leaf.left), Component(words.EMPTY, leaf.right)
            return algebra.dot(change(left), right) + algebra.dot(left, change(right))
        if isinstance(leaf, Neuron):
            return _hidden_partner(leaf)
        if not isinstance(leaf, Component):
            return change(process.definition(leaf))
        if leaf.base not in process.products:
            return partner(leaf.base).component
        product = process.products[leaf.base]
        if (direction := algebra.collected(change(product.operand))) == 0:
            return sp.S.Zero
        if product.kind != "tensor":
            products[partner(leaf.base)] = product._replace(operand=direction)
            return partner(leaf.base).component
        # Differences of the gradient are exact at any step. This one keeps what their operands drop small.
        total, step = sp.S.Zero, 1 / sp.sqrt(4 + 4 * algebra.dot(direction, direction) / N)
        for k, weight in difference_weights(product.by.order - 1).items():
            displaced = ProcessVariable(leaf.base.name, 0, SITES, _DISPLACED, k)
            products[displaced] = product._replace(operand=product.operand + k * step * direction)
            total += weight / step * displaced.component
        return total

    rates = [(partner(x.base).component, algebra.collected(change(rate))) for x, rate in system.rates]
    hidden = [(_hidden_partner(x), change(rate)) for x, rate in system.hidden]
    memories = [m._replace(variable=_hidden_partner(m.variable), signal=change(m.signal)) for m in system.memories]
    changes = {name: process.observables[name].rewritten(change(process.observables[name].expr)) for name in varied}
    return replace(
        process,
        system=replace(
            system,
            rates=(*system.rates, *rates),
            hidden=(*system.hidden, *hidden),
            memories=(*system.memories, *memories),
        ),
        products=products,
        kernels={**process.kernels, **{partner(variable): kernel for variable, kernel in process.kernels.items()}},
        observables={**process.observables, **changes},
    )
