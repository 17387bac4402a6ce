"""The equation of motion."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TypeAlias

import numpy as np
import sympy as sp
from sympy.printing.printer import Printer

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.formulas.written import written_printer
from replicatk.language.hidden import Neuron, as_neuron
from replicatk.language.indices import Index, check_summed, reindex, with_cyclic_deltas
from replicatk.language.memory import Delayed
from replicatk.language.nodes import Component, Overlap, unnamed
from replicatk.language.powers import with_exact_exponents
from replicatk.language.primes import with_primes
from replicatk.language.printing import Printable
from replicatk.language.sizes import require_one_plain_species
from replicatk.language.symbols import (
    Declared,
    HiddenSymbol,
    MultiplierSymbol,
    N,
    SpinSymbol,
    StateSymbol,
    as_scalar,
    declared,
)
from replicatk.language.vectors import AsWritten, NonScalar, VectorExpr, as_state, as_vector, vector_of
from replicatk.semantics.equations import Equations, WhiteNoise
from replicatk.semantics.hidden_keys import by_family
from replicatk.semantics.memory.realisation import Realisation
from replicatk.semantics.memory.response import as_memory
from replicatk.semantics.names import Labels, check_names, named, names_in, overlap_labels
from replicatk.semantics.system import System

# One temperature for all vectors, or one for each.
Temperatures: TypeAlias = sp.Expr | float | Mapping[VectorExpr, sp.Expr | float]


def plain(expr: sp.Expr) -> sp.Expr:
    """An expression of the user's in the one spelling that later stages expect."""
    return unnamed(with_cyclic_deltas(with_primes(with_exact_exponents(expr))))


def check_fit_for_motion(*expressions: sp.Basic) -> None:
    """Refuse the parts of the language that belong to the statics."""
    require_one_plain_species(expressions, "a motion")
    for node in sp.Tuple(*expressions).atoms(Overlap):
        if not isinstance(node.right, StateSymbol):
            raise UnsupportedModel(
                f"a motion names only the overlaps of a plain state, but `{node.label}` is that of `{node.right}`. "
                "Write it as `xi[mu] @ v / rk.N`."
            )


class MotionModel(Printable):
    """What the models of a motion share. Memory kernels become variables of their `system`."""

    sites = None  # see `Generatable`
    labels: Labels
    system: System

    def __init__(
        self,
        vectors: Mapping[StateSymbol, sp.Expr],
        hidden: Mapping[Neuron, sp.Expr],
        temperatures: Mapping[StateSymbol, sp.Expr],
        update: str | None = None,
    ) -> None:
        self._vectors, self._hidden, self._update = dict(vectors), dict(hidden), update
        self._temperatures = {state: value for state, value in temperatures.items() if not value.is_zero}
        check_names(*self.written)
        check_fit_for_motion(*self.written)
        _check_complete({**vectors, **hidden})
        self.labels = overlap_labels(*self.written)
        self.system = self.realised([])[0]

    @property
    def written(self) -> list[sp.Expr]:
        """The variables, rates and temperatures with the user's own names."""
        rates = self._vectors | self._hidden
        return [*rates, *rates.values(), *self._temperatures.values()]

    @property
    def as_written(self) -> tuple[dict[StateSymbol, sp.Expr], dict[Neuron, sp.Expr], dict[StateSymbol, sp.Expr]]:
        """The rates of the vectors, those of the hidden variables, and the temperatures."""
        return dict(self._vectors), dict(self._hidden), dict(self._temperatures)

    @property
    def own_hidden(self) -> dict[str, Neuron]:
        """The general member of each family of hidden variables that the user wrote, by name."""
        return {x.symbol.name: x for x, _ in self.system.hidden if not x.symbol.is_automatic}

    def realised(
        self, observables: Sequence[sp.Expr], cold: Iterable[StateSymbol] = ()
    ) -> tuple[System, list[sp.Expr]]:
        """The system with the memory that some observables need too, and those. The `cold` states get no noise.

        :meta private:
        """
        realise = Realisation(names_in(*self.written) | set(map(str, self.labels)), self._update == "parallel")
        rates = [(Component(words.EMPTY, s), algebra.collected(realise(plain(x)))) for s, x in self._vectors.items()]
        hidden = [(variable, realise(plain(rate))) for variable, rate in self._hidden.items()]
        seen = [realise(observable) for observable in observables]
        system = System(
            tuple(rates),
            spheres=tuple(g.state for g in declared(MultiplierSymbol, *self._vectors.values())),
            hidden=(*hidden, *realise.hidden.items()),
            memories=tuple(realise.memories),
            temperatures=tuple((s, plain(value)) for s, value in self._temperatures.items() if s not in cold),
            update=self._update,
        )
        for g in declared(MultiplierSymbol, *system.scalars):
            if g not in declared(MultiplierSymbol, *system.states.values()):
                raise UnsupportedModel(f"`{g}` moves no vector, so it holds no norm. Add a term such as `-g * sigma`.")
        return system.with_multipliers_solved(), seen

    def expanded_text(self) -> str:
        """The same for equal models, however they were written. Results carry it.

        :meta private:
        """
        return str(self)

    def own_arrays(self, values: Mapping[sp.Symbol, float]) -> dict[sp.Symbol, np.ndarray]:
        """None: the user supplies all of a model's arrays. See `Generatable`.

        :meta private:
        """
        return {}


class Dynamics(MotionModel):
    """Equations of motion for continuous vectors and hidden variables.

    Parameters
    ----------
    rates : dict
        The time derivative of each `rk.Vector` and of each hidden variable, as `{state: rate}`.
    temperature : float, sympy.Expr or dict
        Each component of a vector gets white noise of variance 2·temperature, in Itô's sense. It may hold parameters
        and `rk.t`. A dict gives each vector its own.

    Examples
    --------
    >>> import replicatk as rk
    >>> sigma, J = rk.Vector("sigma"), rk.RandomMatrix("J", "symmetric")
    >>> g = rk.Multiplier("g", sigma)
    >>> rk.Dynamics({sigma: J @ sigma - g * sigma}, temperature=rk.T)
    d/dt sigma = J @ sigma - g*sigma + noise(T)
    (sigma @ sigma) = N
    >>> _.equations
    d/dt sigma = -g*sigma + (J @ sigma) + noise(T)
    g = (N*T + ((J @ sigma) @ sigma))/(sigma @ sigma)
    """

    # The rates as they were put together, for printing.
    _given: Mapping[StateSymbol, VectorExpr] = MappingProxyType({})

    def __init__(
        self, rates: Mapping[NonScalar | sp.Expr, VectorExpr | sp.Expr | float], temperature: Temperatures = 0
    ) -> None:
        if not isinstance(rates, Mapping) or not rates:
            raise InvalidInput(f"`rk.Dynamics` takes a dict such as {{sigma: rate}}, not {rates!r}.")
        self._given = given = {}
        for key, rate in rates.items():
            if as_neuron(key) is None:
                state = as_state(key, "a key of `rk.Dynamics` that is no hidden variable")
                given[state] = as_vector(rate, f"the rate of `{key}`")
        vectors = {state: rate.component for state, rate in given.items()}
        hidden = by_family(((key, rate) for key, rate in rates.items() if as_neuron(key) is not None), "rate")
        if spins := declared(SpinSymbol, *vectors, *vectors.values(), *hidden.values()):
            raise UnsupportedModel(
                f"the spins `{spins[0]}` belong in an `rk.Hamiltonian` or an `rk.SpinDynamics`. "
                "`rk.Dynamics` moves an `rk.Vector`."
            )
        super().__init__(vectors, hidden, _temperatures(temperature, list(vectors)))

    @property
    def equations(self) -> Equations:
        """The rates multiplied out, with the noise, and with the value of each multiplier."""
        multipliers = self.system.multipliers
        if sp.Tuple(*self.written).has(Delayed):  # the system's own hold variables that the user never wrote
            rates = tuple((Component(words.EMPTY, state), plain(rate)) for state, rate in self._vectors.items())
            multipliers = replace(self.system, rates=rates).with_multipliers_solved().multipliers
        return Equations(
            [*((vector_of(state), VectorExpr(rate)) for state, rate in self._vectors.items()), *self._hidden.items()],
            ((g, named(value, self.labels)) for g, value in multipliers),
            {vector_of(state): WhiteNoise(value) for state, value in self._temperatures.items()},
        )

    def with_hidden(self) -> "Dynamics":
        """Replace each kernel that is a sum of polynomials times exponentials by hidden variables.

        Returns
        -------
        Dynamics
            An equivalent model.

        Examples
        --------
        >>> import replicatk as rk
        >>> s, xi = rk.Vector("s"), rk.RandomVector("xi")
        >>> m = rk.overlap("m", xi, s)
        >>> rk.Dynamics({s: rk.delayed(m, sp.exp(-rk.t)) * xi - s}).with_hidden()
        d/dt s = -s + x*xi
        d/dt x = m - x
        """
        system = self.system
        own = {x.symbol: HiddenSymbol(x.symbol.name, x.symbol.details[0], 0) for x, _ in system.hidden}

        def shown(expr: sp.Expr) -> sp.Expr:
            return named(system.recalled(expr), self.labels).xreplace(own)

        return self._changed(
            {s: shown(x) for s, x in system.states.items()}, {shown(x): shown(rate) for x, rate in system.hidden}
        )

    def with_kernels(self) -> "Dynamics":
        """Replace each hidden variable by a memory. It must have a linear rate, and start at 0.

        Returns
        -------
        Dynamics
            An equivalent model without hidden variables.

        Examples
        --------
        >>> import replicatk as rk
        >>> s, xi, x = rk.Vector("s"), rk.RandomVector("xi"), rk.Hidden("x")
        >>> m = rk.overlap("m", xi, s)
        >>> rk.Dynamics({s: x * xi - s, x: m - 2 * x}).with_kernels()
        d/dt s = -s + delayed(m, exp(-2*t))*xi
        """
        memories = {variable.symbol: as_memory(variable, self._hidden) for variable in self._hidden}

        def eliminated(rate: sp.Expr) -> sp.Expr:
            return rate.xreplace({x: reindex(memories[x.symbol], x.selection) for x in rate.atoms(Neuron)})

        return self._changed({state: eliminated(rate) for state, rate in self._vectors.items()}, {})

    def kernel(self, hidden: NonScalar | sp.Expr) -> sp.Expr:
        """The kernel through which a linear hidden variable remembers the one signal that drives it.

        Parameters
        ----------
        hidden : hidden variable
            What `rk.Hidden` returned, or a member of it.

        Returns
        -------
        sympy.Expr
            The w(t) for which the variable is `rk.delayed(signal, w)`.

        Examples
        --------
        >>> import replicatk as rk
        >>> s, xi, x = rk.Vector("s"), rk.RandomVector("xi"), rk.Hidden("x")
        >>> m = rk.overlap("m", xi, s)
        >>> rk.Dynamics({s: x * xi - s, x: m - 2 * x}).kernel(x)
        exp(-2*t)
        """
        variable = as_neuron(hidden)
        if variable is None or (general := Neuron.general(variable.symbol)) not in self._hidden:
            raise InvalidInput(f"`{hidden}` is no hidden variable of this model, which has {list(self._hidden)}.")
        if not isinstance(memory := as_memory(general, self._hidden), Delayed):
            raise UnsupportedModel(f"`{general}` is `{memory}`, which has no single kernel. See `.with_kernels()`.")
        return memory.kernel

    def _changed(self, vectors: Mapping[StateSymbol, sp.Expr], hidden: Mapping[Neuron, sp.Expr]) -> "Dynamics":
        rates = [(vector_of(state), VectorExpr(rate)) for state, rate in vectors.items()]
        return Dynamics(dict([*rates, *hidden.items()]), {vector_of(s): self._temperatures.get(s, 0) for s in vectors})

    def expanded_text(self) -> str:
        return str(self.equations)

    def _text(self, printer: Printer) -> str:
        rates = [(vector_of(s), AsWritten(self._given.get(s, VectorExpr(rate)))) for s, rate in self._vectors.items()]
        held = [vector_of(g.state) for g in declared(MultiplierSymbol, *self._vectors.values())]
        norms = [(state @ state, N) for state in held]
        noise = {vector_of(state): WhiteNoise(value) for state, value in self._temperatures.items()}
        return Equations([*rates, *self._hidden.items()], norms, noise)._text(written_printer(printer))


def checked_temperature(value: sp.Expr | float) -> sp.Expr:
    """A temperature, which may hold parameters and time, and is not known to be negative."""
    temperature = as_scalar(value, "the temperature")
    if declared(Declared, temperature) or temperature.has(Delayed):
        raise UnsupportedModel(f"the temperature may hold only parameters and `rk.t`, not `{temperature}`.")
    if temperature.is_negative or (temperature.is_number and not temperature.is_real):
        raise InvalidInput(f"the temperature must be a real number of at least 0, not {temperature}.")
    return temperature


def _temperatures(temperature: Temperatures, states: list[StateSymbol]) -> dict[StateSymbol, sp.Expr]:
    if not isinstance(temperature, Mapping):
        if not checked_temperature(temperature).is_zero and not states:
            raise InvalidInput("only vectors get noise, and this model has none. Leave the temperature out.")
        return dict.fromkeys(states, checked_temperature(temperature))
    given = {as_state(key, "each key of `temperature`"): checked_temperature(x) for key, x in temperature.items()}
    if set(given) != set(states):
        raise InvalidInput(f"a dict of temperatures needs one for each of {states} and no other. One may be 0.")
    return {state: given[state] for state in states}


def _check_complete(rates: Mapping[StateSymbol | Neuron, sp.Expr]) -> None:
    known = {getattr(variable, "symbol", variable) for variable in rates}
    for variable, rate in rates.items():
        check_summed(rate, f"the rate of `{variable}`", declared(Index, variable))
        constrained = [g.state for g in declared(MultiplierSymbol, rate)]
        for other in [*declared(StateSymbol | HiddenSymbol, rate), *constrained]:
            if other not in known:
                raise InvalidInput(
                    f"the rate of `{variable}` refers to `{other}`, which has no rate. Give it one, which may be 0."
                )
