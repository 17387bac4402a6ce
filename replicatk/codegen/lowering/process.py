"""A process to an array program. Its products are calls, so the same code serves samples and coefficients."""

from collections.abc import Sequence

import sympy as sp

from replicatk.codegen.lowering.layout import Layout, lay_out
from replicatk.codegen.lowering.pipeline import assembled, output_for
from replicatk.codegen.lowering.program import SITE, Call, Function, Program, axes_of
from replicatk.codegen.lowering.statements import Lowering, Setup
from replicatk.codegen.scalars import check_supported
from replicatk.semantics.observables import Observable
from replicatk.semantics.process import Process, ProcessVariable


class _WithProducts(Lowering):
    def __init__(self, process: Process, layout: Layout, setup: Setup) -> None:
        super().__init__(setup, layout.stored, dict(process.system.multipliers))
        self._process, self._numbers = process, {local: k for k, local in enumerate(process.products)}
        self._made: dict[ProcessVariable, sp.Expr] = {}

    def lower(self, expr: sp.Basic) -> sp.Basic:
        if expr in self._process.means:
            return self.value(self.stabiliser.stable(self._process.means[expr]))
        return super().lower(expr)

    def _base(self, base: sp.Basic) -> sp.Expr:
        if base not in self._numbers:
            return super()._base(base)
        if base not in self._made:
            kind, by, operand = self._process.products[base]
            # A vector is weighted only after its partner has made all its sources.
            operands = {"ones": [], "weighted": [operand, by]}.get(kind, [operand])
            values = tuple(self.value(self.stabiliser.stable(x), SITE) for x in operands)
            self._made[base] = self._emit(lambda target: Call(target, self._numbers[base], values), [SITE])(SITE)
        return self._made[base]


def watched(process: Process) -> list[Observable]:
    """What comes after the rates: the guards, and how each stiff multiplier pushes."""
    return [*process.guards, *(Observable(push) for _, push in process.stiff.values())]


def lower_process(process: Process) -> Program:
    """The functions `start`, `rates` and `observe`. The last gives the rates too, so that the two share products."""
    check_supported(*process.expressions)
    layout, setup = lay_out(process.system), Setup(())

    def of_variables(values: Sequence[sp.Expr]) -> list[Observable]:
        """A vector that is 0 is given as that number, which fits a space of any size."""
        found = []
        for element, value in zip(layout.rates, values, strict=True):
            indices = tuple(axis for axis in axes_of(element) if axis != SITE)
            found.append(Observable(value, indices, is_vector=SITE in element.subscripts and value != 0))
        return found

    def function(name: str, purpose: str, outputs: Sequence[Observable]) -> Function:
        body = _WithProducts(process, layout, setup)
        targets = [output_for(k, o) for k, o in enumerate(outputs)]
        for target, observable in zip(targets, outputs, strict=True):
            body.write(target, observable.expr)
        views = {"y": layout.arrays, "out": tuple(target.array for target in targets)}
        return Function(name, purpose, views, tuple(body.statements))

    rates = [*of_variables(list(layout.rates.values())), *watched(process)]
    start = of_variables([process.start.get(variable, sp.S.Zero) for variable in layout.variables])
    functions = [
        function("start", "The variables at t = 0.", start),
        function("rates", "The rates, and what is watched.", rates),
        function("observe", "The same, and the observables.", [*rates, *process.observables.values()]),
    ]
    return assembled(process.system, layout, setup, functions, {}, None)
