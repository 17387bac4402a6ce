"""The arguments that `enumerate_states` and `monte_carlo` share, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import sympy as sp

from replicatk.codegen.backends import Backend, backend_named
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language import symbols, words
from replicatk.language.indices import Index
from replicatk.language.nodes import Component
from replicatk.language.sizes import common_size, size_details
from replicatk.language.symbols import GivenSymbol, StateSymbol, as_scalar, declared, is_dynamic, parameters_of
from replicatk.language.vectors import NonScalar, VectorExpr, as_vector
from replicatk.results.provenance import provenance, seed_attribute
from replicatk.semantics.arguments import Initial, Params, Seed, SuppliedDisorder
from replicatk.semantics.arrays import as_array, supplied_disorder, symbol_of
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.misplaced import ENERGY, misplaced
from replicatk.semantics.model import plain
from replicatk.semantics.names import check_names
from replicatk.semantics.parameters import Values, real_number
from replicatk.semantics.plan import disorder_of
from replicatk.semantics.run import read_values
from replicatk.semantics.seeds import seed_of
from replicatk.semantics.static_observables import read_scalars
from replicatk.simulation.disorder import FOR_STATICS, check_drawable
from replicatk.simulation.equilibrium.priors import SpinPrior, prior_of


@dataclass(frozen=True)
class SamplingProblem:
    hamiltonian: Hamiltonian
    # Of the parameters, N and T.
    values: Values
    n: float
    seed: int
    # First the Hamiltonian's, so that a start never changes its draw.
    disorder: tuple[sp.Symbol, ...]
    # What the user supplied, the start included.
    arrays: Mapping[sp.Symbol, np.ndarray]
    # The component of the start of each vector of spins that has one.
    start: Mapping[StateSymbol, sp.Expr] | None
    priors: Mapping[StateSymbol, SpinPrior]
    # What `observe=` asks for.
    observed: Mapping[str, sp.Expr]

    @property
    def size(self) -> int:
        return int(self.values[symbols.N])

    @property
    def temperature(self) -> float:
        return self.values[symbols.T]

    def attributes(self, **method: str | float) -> dict[str, object]:
        parameters = {s.name: v for s, v in sorted(self.values.items(), key=str) if s != symbols.N}
        return {
            **provenance(self.hamiltonian, [self.hamiltonian.expr, *self.disorder], parameters | {"n": self.n}),
            "initial": ", ".join(str(VectorExpr(start)) for start in (self.start or {}).values()),
            "supplied": ", ".join(symbol.name for symbol in self.arrays),
            "N": self.size,
            "seed": seed_attribute(self.seed),
            **method,
        }


def read_backend(name: str) -> Backend:
    if name == "numpy":
        raise UnsupportedModel(
            "enumeration and Monte Carlo change one spin after another, which NumPy would do far too slowly. "
            "Use backend='numba' on the CPU, or backend='cupy' on a GPU."
        )
    return backend_named(name)


def read_problem(
    hamiltonian: Hamiltonian,
    *,
    size: int | None,
    temperature: float | None,
    n: float | None,
    rng: Seed,
    disorder: SuppliedDisorder | None,
    keywords: Mapping[str, float],
    params: Params,
    initial: Initial | None = None,
    observe: Mapping[str, sp.Expr] | None = None,
    evolves: bool = False,
) -> SamplingProblem:
    """Where supplied disorder `evolves` at n ≠ 0, the parameters of its law are needed too."""
    if not isinstance(hamiltonian, Hamiltonian):
        raise misplaced(hamiltonian, "a sampler", ENERGY)
    keywords, params, n = _with_reserved(keywords, params, temperature, n)
    start, start_arrays = _read_start(hamiltonian, initial)
    observed = read_scalars(observe, hamiltonian.expr)
    stages = [[hamiltonian.expr], [*(start or {}).values()], [*observed.values()]]
    written = [*(expr for stage in stages for expr in stage), symbols.T]
    check_names(*written)
    random = disorder_of(*stages)

    arrays = supplied_disorder(disorder, random) | start_arrays
    moving = [s for s in arrays if evolves and n and s in random and not getattr(s, "is_frozen", False)]
    values = read_values(written, arrays, size, keywords, params, needed=[*written, *parameters_of(*moving)])
    if symbols.N not in values:
        raise InvalidInput("the system size is missing. Pass `N=`, or use rk.solve() for N = ∞.")
    if values[symbols.T] == 0:
        raise UnsupportedModel(
            "T = 0 is a limit of its own, which cannot be sampled. Use rk.minimize(), or a small positive T."
        )
    check_drawable([symbol for symbol in random if symbol not in arrays], values, cure=FOR_STATICS)
    priors = {state: prior_of(state, values) for state in hamiltonian.states}
    return SamplingProblem(hamiltonian, values, n, seed_of(rng), random, arrays, start, priors, observed)


def _with_reserved(
    keywords: Mapping[str, float], params: Params, temperature: float | None, n: float | None
) -> tuple[dict[str, float], Params, float]:
    """T joins the parameters, and n leaves them. As in `rk.solve`, both may come through `params`."""
    if isinstance(params, Mapping) and (keys := [key for key in params if str(key) == symbols.n.name]):
        if n is not None:
            raise InvalidInput("the parameter `n` was given twice. Pass it once.")
        n, params = params[keys[0]], {key: value for key, value in params.items() if key not in keys}
    given = {} if temperature is None else {symbols.T.name: temperature}
    return {**keywords, **given}, params, 0.0 if n is None else real_number(n, "`n`")


def _read_start(
    hamiltonian: Hamiltonian, initial: Initial | None
) -> tuple[dict[StateSymbol, sp.Expr] | None, dict[sp.Symbol, np.ndarray]]:
    if initial is None:
        return None, {}
    keys = list(initial) if isinstance(initial, Mapping) else []
    states = [state for key in keys for state in hamiltonian.states if state == symbol_of(key, hamiltonian.states)]
    if not keys or len(set(states)) < len(keys):
        example = ", ".join(f"{state}: ..." for state in hamiltonian.states)
        raise InvalidInput(f"`initial` must be a dict with the start of the spins and nothing else: {{{example}}}.")
    starts: dict[StateSymbol, sp.Expr] = {}
    arrays: dict[sp.Symbol, np.ndarray] = {}
    for state, given in zip(states, initial.values(), strict=True):
        role = f"the start of `{state}`"
        if isinstance(given, sp.Expr | int | float):
            start = as_scalar(given, role)
        elif isinstance(given, NonScalar):
            vector = as_vector(given, role)
            common_size(state.size, vector.size, "initial={{{}: {}}}", state, given)
            start = vector.component
        else:
            symbol = GivenSymbol(f"{state.name}(0)", 0, *size_details(state.size))
            start, arrays[symbol] = Component(words.EMPTY, symbol), as_array(given, role)
        if is_dynamic(start) or declared(Index, start):
            raise InvalidInput(f"{role}, `{given}`, may hold only disorder and parameters: no spins or free index.")
        starts[state] = plain(start)
    return starts, arrays
