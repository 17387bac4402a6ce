"""The equation of motion."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from replicatk.errors import InvalidInput, ShapeError, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.indices import Index, with_cyclic_deltas
from replicatk.language.nodes import Component, unnamed
from replicatk.language.powers import with_exact_exponents
from replicatk.language.primes import with_primes
from replicatk.language.printing import Printable
from replicatk.language.symbols import MultiplierSymbol, SpinSymbol, StateSymbol, TensorSymbol, as_scalar, declared
from replicatk.language.vectors import VectorExpr, as_state, as_vector, vector_of
from replicatk.semantics.equations import Equations
from replicatk.semantics.names import check_names, named, overlap_labels
from replicatk.semantics.system import System


def plain(expr: sp.Expr) -> sp.Expr:
    """An expression of the user's in the one spelling that later stages expect."""
    return unnamed(with_cyclic_deltas(with_primes(with_exact_exponents(expr))))


class Dynamics(Printable):
    """d state/dt = rate, for each entry of `rates`.

    >>> import replicatk as rk
    >>> sigma, J = rk.Vector("sigma"), rk.RandomMatrix("J", "symmetric")
    >>> g = rk.Multiplier("g", sigma)
    >>> Dynamics({sigma: J @ sigma - g * sigma})
    d/dt sigma = -g*sigma + (J @ sigma)
    g = ((J @ sigma) @ sigma)/(sigma @ sigma)
    """

    sites = None

    def __init__(self, rates: Mapping[Any, Any], temperature: Any = 0) -> None:
        if not isinstance(rates, Mapping) or not rates:
            raise InvalidInput(f"`rk.Dynamics` takes a dict such as {{sigma: rate}}, not {rates!r}.")
        if not as_scalar(temperature, "the temperature").is_zero:
            raise UnsupportedModel(f"thermal noise is not supported, so `temperature={temperature}` must be 0.")
        written = {
            as_state(state, "each key of `rk.Dynamics`"): as_vector(rate, f"the rate of `{state}`").component
            for state, rate in rates.items()
        }
        check_names(*written, *written.values())
        _check_complete(written)
        self._written = written
        self.labels = overlap_labels(*written, *written.values())
        self.system = System(
            tuple((Component(words.EMPTY, state), algebra.collected(plain(rate))) for state, rate in written.items()),
            spheres=tuple(g.state for g in declared(MultiplierSymbol, *written.values())),
        ).with_multipliers_solved()

    @property
    def written(self) -> list[sp.Expr]:
        """The states and rates with the user's own names."""
        return [*self._written, *self._written.values()]

    @property
    def equations(self) -> Equations:
        return Equations(
            ((vector_of(state), VectorExpr(rate)) for state, rate in self._written.items()),
            ((g, named(value, self.labels)) for g, value in self.system.multipliers),
        )

    def own_arrays(self, values: Mapping[sp.Symbol, float]) -> dict[sp.Symbol, Any]:
        return {}

    def _text(self, printer: Any) -> str:
        return self.equations._text(printer)


def _check_complete(rates: Mapping[StateSymbol, sp.Expr]) -> None:
    for state, rate in rates.items():
        for symbol in declared(SpinSymbol | TensorSymbol, state, rate):
            raise UnsupportedModel(f"`{symbol}` belongs in an `rk.Hamiltonian`. `rk.Dynamics` moves an `rk.Vector`.")
        for index in declared(Index, rate):
            raise ShapeError(f"the rate of `{state}` has the free index `{index}`. Sum over it with `rk.Sum`.")
        for other in [*declared(StateSymbol, rate), *(g.state for g in declared(MultiplierSymbol, rate))]:
            if other not in rates:
                raise InvalidInput(
                    f"the rate of `{state}` refers to `{other}`, which has no rate. Give it one, which may be 0."
                )
