"""What the user asks to solve, where that needs matrix overlaps, a held average or a start from the teacher."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.symbols import N, parameters_of
from replicatk.replica.action import replicate
from replicatk.replica.matrix.ansatz import check_breakable
from replicatk.replica.matrix.theory import matrix_theory
from replicatk.replica.substitution import Ansatz
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.static_observables import read_scalars
from replicatk.semantics.terms import as_site_mean
from replicatk.solvers.equilibrium.problem import EquilibriumProblem, Model, check_smooth, opened
from replicatk.solvers.matrix.equations import FixedAverage, HeldValue
from replicatk.solvers.matrix.report import Observed
from replicatk.solvers.matrix.starts import STARTS, Start
from replicatk.solvers.matrix.system import MatrixSetting
from replicatk.solvers.matrix.wells import with_free_norms
from replicatk.solvers.saddle.target import Near, read_target

Fix: TypeAlias = Mapping[sp.Expr | str, float]


@dataclass(frozen=True)
class Request(EquilibriumProblem):
    start: Start | None = None
    fixed: tuple[FixedAverage, ...] = ()
    observed: Observed = ()

    @property
    def parameters(self) -> list[sp.Symbol]:
        return list(self.setting.parameters)

    @property
    def setting(self) -> MatrixSetting:
        others = (*(x for x in self.breaks or () if x is not None), *(scalar for _, scalar in self.observed))
        return _setting(self.hamiltonian, self.fixed, others)

    @property
    def near_what(self) -> str:
        return super().near_what if self.start is None else f" from the {self.start} start"

    def ansatz(self, steps: int) -> Ansatz:
        return replicate(self.hamiltonian).ansatz(steps, self.breaks if self.breaks else None)


@functools.lru_cache(maxsize=256)
def _setting(hamiltonian: Hamiltonian, fixed: tuple[FixedAverage, ...], others: tuple[sp.Expr, ...]) -> MatrixSetting:
    check_smooth(hamiltonian)
    theory = matrix_theory(with_free_norms(hamiltonian))
    own = theory.parameters()
    extra = sorted(parameters_of(*others, *(x.function for x in fixed)) - {N, *own}, key=str)
    return MatrixSetting(theory, fixed, (*own, *extra, *(x.value for x in fixed)))


def needs_matrices(model: Model, near: Near | str | None, fix: Sequence[object] = ()) -> bool:
    """Otherwise the solvers for one vector of spins apply, which are faster and know more kinds of phase."""
    return not opened(model).hamiltonian.is_plain or isinstance(near, str) or bool(fix)


def read_request(
    model: Model,
    near: Near | str | None,
    fix: Sequence[sp.Expr | str] = (),
    observe: Mapping[str, sp.Expr] | None = None,
) -> Request:
    """`fix` has the averages that are held."""
    problem = opened(model)
    h = problem.hamiltonian
    observed = tuple(read_scalars(observe, h.expr).items())
    request = Request(h, problem.breaks, None, problem.substituted, None, tuple(_fixed(h, x) for x in fix), observed)
    if len({x.function for x in request.fixed}) < len(fix):
        raise InvalidInput("an average is held twice. Name it once, in `fix` or in `along`.")
    if request.breaks:
        check_breakable(request.setting.theory)
    if not isinstance(near, str):
        return replace(request, target=read_target(h, near, len(problem.breaks or ())))
    if near not in STARTS:
        raise InvalidInput(f"`near` is 'informed', 'uninformed' or a dict such as {{m[0]: 1}}, and not {near!r}.")
    if near == "informed" and not any(species.teachers for species in h.species):
        raise UnsupportedModel(
            "`near='informed'` starts from a teacher, and this Hamiltonian has none. A teacher is an "
            "`rk.RandomVector(..., frozen=True)` whose overlap with the spins it holds."
        )
    return replace(request, start=near)  # type: ignore[arg-type]


def _fixed(hamiltonian: Hamiltonian, written: sp.Expr | str) -> FixedAverage:
    """Its value is a parameter, under the name of the average."""
    if (average := hamiltonian.average_called(written)) is not None:
        size, function, name = average.product.size, average.function, average.name
        name = name if average.position is None else f"{name}[{average.position}]"
    elif isinstance(written, sp.Expr) and (mean := as_site_mean(written)) is not None:
        (size, function), name = mean, str(written)
    else:
        names = ", ".join(dict.fromkeys(average.name for average in hamiltonian.averages))
        raise InvalidInput(
            f"`{written}` is neither a parameter nor an average over the sites. Name one of {names}, or write an inner "
            "product over its number of sites, such as `t @ w / rk.N`."
        )
    spins = [x for species in hamiltonian.species if species.size * N == size for x in species.variables]
    if not function.has(*spins):
        raise InvalidInput(f"`{written}` holds no spins of this Hamiltonian, so it cannot be held. Use its own spins.")
    return FixedAverage(size, function, HeldValue(name))
