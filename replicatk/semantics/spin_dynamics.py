"""Discrete spins in a local field."""

import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.indices import check_summed
from replicatk.language.printing import Printable, Verbatim
from replicatk.language.symbols import (
    Moving,
    SpinSymbol,
    declared,
)
from replicatk.language.text import is_latex
from replicatk.language.vectors import AsWritten, VectorExpr, as_state, as_vector
from replicatk.semantics.equations import aligned
from replicatk.semantics.model import MotionModel, checked_temperature

_UPDATES = ("glauber", "parallel")


class SpinDynamics(MotionModel):
    """Random updates of discrete spins in a local field.

    An updated spin takes the value v with a probability proportional to exp(v·field/temperature). If the spins have
    `weights`, that of v is a further factor, as it is in the partition function.

    Parameters
    ----------
    spins : Spins
        The spins that move.
    field : vector
        The local field of each spin.
    temperature : float or sympy.Expr
        It may hold parameters and `rk.t`. At 0 a spin follows the sign of its field, and is drawn by the weights if
        that vanishes.
    update : {"glauber", "parallel"}
        Whether one random spin is updated every 1/N units of time, or all of them at each whole time.

    Examples
    --------
    >>> import replicatk as rk
    >>> s, xi = rk.Spins("s"), rk.Patterns("xi", count=3, values=(-1, 1))
    >>> m, mu = rk.overlap("m", xi, s), xi.index("mu")
    >>> rk.SpinDynamics(s, rk.Sum(xi[mu] * m[mu], mu), temperature=rk.T)
    field(s) = Sum(m[mu]*xi[mu], mu)
    temperature = T
    update = glauber
    """

    def __init__(
        self, spins: VectorExpr, field: VectorExpr, temperature: sp.Expr | float = 0, update: str = "glauber"
    ) -> None:
        state = as_state(spins, "the first argument of `rk.SpinDynamics`")
        if not isinstance(state, SpinSymbol) or not state.values:
            raise InvalidInput(f"`rk.SpinDynamics` updates `rk.Spins`, but `{state}` is continuous. Use `rk.Dynamics`.")
        if not isinstance(update, str) or update not in _UPDATES:
            raise InvalidInput(f"`update` must be 'glauber' or 'parallel', not {update!r}.")
        self.spins, self.update = state, update
        self.field, self.temperature = as_vector(field, "the field"), checked_temperature(temperature)
        component = self.field.component
        for symbol in declared(Moving, component):
            if symbol != state:
                raise UnsupportedModel(
                    f"the field refers to `{symbol}`. It may hold the spins `{state}`, patterns, random vectors, "
                    "matrices and tensors. Write a linear hidden variable with `rk.delayed`."
                )
        check_summed(component, "the field")
        super().__init__({state: component}, {}, {state: self.temperature}, update)

    def expanded_text(self) -> str:
        return self._rows(self.field, sp.StrPrinter())

    def _text(self, printer: Printer) -> str:
        return self._rows(AsWritten(self.field), printer)

    def _rows(self, field: Printable, printer: Printer) -> str:
        word = r"\mathrm{{{}}}" if is_latex(printer) else "{}"
        rows: list[tuple[str, sp.Basic | Printable]] = [
            (f"{word.format('field')}({printer._print(self.spins)})", field),
            (word.format("temperature"), self.temperature),
            (word.format("update"), Verbatim(word.format(self.update))),
        ]
        return aligned(rows, printer)
