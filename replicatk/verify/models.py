"""`rk.verify.model`: each check of a model in turn, and the report."""

import decimal
import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import sympy as sp

from replicatk.errors import BackendUnavailable, Interrupted, InvalidInput, TooLarge, UnsupportedModel
from replicatk.language.symbols import N, T, parameters_of
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.misplaced import misplaced
from replicatk.semantics.model import Dynamics
from replicatk.semantics.parameters import match, whole_number
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.verify.dynamics import closure_checks, code_checks, hierarchy_checks, spin_checks, tangent_checks
from replicatk.verify.evaluation.arithmetic import Decimals
from replicatk.verify.evaluation.explicit import Undefined
from replicatk.verify.examples.example import fixed_values
from replicatk.verify.failures import Counterexample, Inconclusive
from replicatk.verify.model_report import Check, ModelReport
from replicatk.verify.statics import (
    action_checks,
    ansatz_checks,
    cold_checks,
    landau_checks,
    matrix_checks,
    sampler_checks,
    solver_checks,
    stability_checks,
)
from replicatk.verify.subject import ATTEMPTS, NotApplicable, NoValue, Subject

# Checks with their names. Each returns what it has compared.
Checks = Sequence[tuple[str, Callable[[Subject], str]]]
# A true disagreement changes by less than this share with finer quadratures.
_STEADY = 0.1

_HIERARCHY: Checks = (
    ("rates", hierarchy_checks.rates),
    ("truncation", hierarchy_checks.truncation),
    ("disorder averages", hierarchy_checks.averages),
    ("short-time series", closure_checks.series),
    ("Lanczos closure", closure_checks.closure),
)
_CODE: Checks = (
    ("kernels", code_checks.kernels),
    ("Jacobian", tangent_checks.jacobian),
    ("tangent dynamics", tangent_checks.tangent),
    *((f"{name} backend", functools.partial(code_checks.backend, name)) for name in ("numpy", "numba", "cupy")),
)
_STATICS: Checks = (
    ("disorder averages", action_checks.averaged_exponent),
    ("free energy", action_checks.free_energy),
    ("symmetric ansatz", ansatz_checks.symmetric_ansatz),
    ("replicon", stability_checks.replicon),
    ("anomalous modes", stability_checks.anomalous),
    ("one-step ansatz", functools.partial(ansatz_checks.broken_ansatz, 1)),
    ("two-step ansatz", functools.partial(ansatz_checks.broken_ansatz, 2)),
    ("three-step ansatz", functools.partial(ansatz_checks.broken_ansatz, 3)),
    ("gradients", ansatz_checks.gradients),
    ("solver's code", solver_checks.solver_code),
    ("Parisi's recursion", solver_checks.recursion),
    ("zero temperature", cold_checks.zero_temperature),
    ("Laplace's limit", cold_checks.laplace),
    ("Landau expansion", landau_checks.expansion),
    ("enumeration", sampler_checks.enumeration),
    ("Monte Carlo", sampler_checks.sampling),
)
# For several vectors, real spins and teachers.
_MATRICES: Checks = (
    ("two replicas", matrix_checks.two_replicas),
    ("minimisation", matrix_checks.minimisation),
    ("Monte Carlo", matrix_checks.sampling),
)


def model(
    model: Dynamics | SpinDynamics | Hamiltonian,
    /,
    *,
    checks: Collection[str] | None = None,
    seed: int = 0,
    params: Mapping[sp.Symbol | str, float] | None = None,
    **keywords: float,
) -> ModelReport:
    """Check what is derived from a model against brute force.

    Parameters
    ----------
    model : Dynamics, SpinDynamics or Hamiltonian
        The model, which may be an entry of `rk.models`.
    checks : list of str, optional
        The names of some checks to run alone.
    seed : int
        Chooses the disorder, the states and the typical values of the parameters.
    params : dict of symbol to float, optional
        Values of parameters whose names are no keywords.
    **keywords : float
        Values of parameters. The others get typical positive values.

    Returns
    -------
    ModelReport
        A line for each check. A disagreement raises `Counterexample`.

    Examples
    --------
    >>> import replicatk as rk
    >>> s = rk.Spins("s")
    >>> magnet = rk.Hamiltonian(-s.sum() ** 2 / (2 * rk.N))
    >>> rk.verify.model(magnet, checks=["symmetric ansatz"], T=2).passed
    ['symmetric ansatz']
    """
    __tracebackhide__ = True
    model = getattr(model, "model", model)
    listed, expressions = _checks_of(model)
    known = [name for name, _ in listed]
    chosen = known
    if checks is not None:
        chosen = [checks] if isinstance(checks, str) else list(checks)
    if not chosen or set(chosen) - set(known):
        raise InvalidInput(f"`checks` takes names among {known}, not {checks!r}.")
    given = match(parameters_of(*expressions) - {N}, keywords, params)
    fixed = fixed_values(given)
    subject, results = Subject(model, expressions, fixed, whole_number(seed, "`seed`", minimum=0)), []
    for name, check in (pair for pair in listed if pair[0] in chosen):
        try:
            results.append(_run(name, check, subject))
        except Counterexample as error:
            error.args, error.check = (f"the check '{name}' fails: {error}",), name
            error.rerun = functools.partial(_again, model, name, seed, given)
            raise
    if not any(result.ran for result in results):
        raise Inconclusive(f"no check could run on this model.\n{ModelReport(tuple(results))}")
    return ModelReport(tuple(results))


def _again(
    subject: Dynamics | SpinDynamics | Hamiltonian, name: str, seed: int, params: Mapping[sp.Symbol | str, float]
) -> ModelReport:
    return model(subject, checks=[name], seed=seed, params=params)


def _checks_of(model: object) -> tuple[Checks, list[sp.Expr]]:
    if isinstance(model, Hamiltonian):
        return _STATICS if model.is_plain else _MATRICES, [model.expr, T]
    if not isinstance(model, Dynamics | SpinDynamics):
        raise misplaced(model, "`rk.verify.model`", "an `rk.Dynamics`, an `rk.SpinDynamics` or an `rk.Hamiltonian`")
    theory = _HIERARCHY if isinstance(model, Dynamics) else [("rates", spin_checks.flow)]
    return (*theory, *_CODE), [*model.written, *model.system.scalar_variables]


def _confirmed(check: Callable[[Subject], str], subject: Subject) -> str:
    """A disagreement counts only if finer quadratures leave it as it is."""
    __tracebackhide__ = True
    subject.is_approximate = subject.is_repeated = False
    try:
        return check(subject)
    except Counterexample as error:
        if not subject.is_approximate:
            raise
        subject.is_repeated, gap = True, error.left - error.right
    try:
        return check(subject)
    except Counterexample as error:
        if abs(error.left - error.right - gap) < _STEADY * abs(gap):
            raise
    raise NoValue


def _run(name: str, check: Callable[[Subject], str], subject: Subject) -> Check:
    __tracebackhide__ = True
    for attempt in range(ATTEMPTS):
        subject.attempt = attempt
        try:
            with decimal.localcontext(Decimals.CONTEXT), np.errstate(all="ignore"):
                return Check(name, True, _confirmed(check, subject))
        except (NoValue, Undefined):
            reason = "brute force has no finite value, or none accurate enough, at the parameters tried. Pass others"
        except (NotApplicable, Interrupted, UnsupportedModel, TooLarge, BackendUnavailable) as refusal:
            reason = str(refusal)
            break
    return Check(name, False, reason)
