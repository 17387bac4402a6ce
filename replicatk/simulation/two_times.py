"""Correlations and responses of a sample."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy as sp

from replicatk.codegen.schemes.trajectory import Trajectory
from replicatk.language import algebra
from replicatk.language.symbols import N, StateSymbol, t
from replicatk.language.text import unused_name
from replicatk.language.vectors import RandomVector, vector_of
from replicatk.semantics.model import MotionModel, plain
from replicatk.semantics.names import names_in
from replicatk.semantics.observables import Observable
from replicatk.semantics.plan import Plan
from replicatk.semantics.run import PreparedRun
from replicatk.semantics.tangent import Tangent
from replicatk.semantics.two_times import Correlation, Response, TwoTime, sides, vector_name, vector_names
from replicatk.simulation.spin_response import SpinResponse

# What the response of spins is made of. No name of a user's has a space at its start.
_FIELD = " field"


class TwoTimes:
    """`run` records what the functions of two times need, and `tables` makes them of it, one sample at a time."""

    def __init__(self, run: PreparedRun, pairs: Mapping[str, TwoTime], samples: int) -> None:
        self.asked, self.pairs, self.times = run, pairs, np.delete(run.times, run.probes)
        self.responses = {name: x for name, x in pairs.items() if isinstance(x, Response)}
        self.run, self.hidden = run, vector_names(pairs) | {_FIELD}
        if run.system.update and self.responses:
            self._of_spins = SpinResponse(run, self.times, samples)
            times = self._of_spins.times
            self.run = replace(run, plan=_with_field(run.plan), times=times, probes=np.empty(0, int))
        elif self.responses:
            unused = frozenset(vector_name(name, True) for name in self.responses)
            self.run = replace(run, plan=_without(run.plan, unused))

    @property
    def names(self) -> list[str]:
        """Those of the records that `condensed` leaves: the functions of one time, and then the tables."""
        tables = [name for name in self.pairs if name not in self.responses or self.asked.system.update]
        return [*(name for name in self.run.observables if name not in self.hidden), *tables]

    def condensed(self, trajectory: Trajectory) -> Trajectory:
        """With tables in the place of the vectors, which are far larger."""
        if not self.pairs:
            return trajectory
        records = dict(zip(self.run.observables, trajectory.records, strict=False))
        reached = self.run.times[: len(trajectory.records[0])]
        rows = np.flatnonzero(np.isin(reached, self.times))
        found = {name: x[np.isin(reached, self.asked.times)] for name, x in records.items() if name not in self.hidden}
        for name, quantity in self.pairs.items():
            if isinstance(quantity, Correlation):
                later, earlier = (records[side][rows].astype(float) for side in sides(name, records))
                found[name] = self._padded(later @ earlier.T / later.shape[1])
            elif self.asked.system.update:
                found[name] = self._padded(self._of_spins.table(records[vector_name(name, True)], records[_FIELD]))
        return trajectory._replace(records=list(found.values()))

    def _padded(self, table: np.ndarray) -> np.ndarray:
        return np.pad(table, (0, len(self.times) - len(table)), constant_values=np.nan)

    def kicks(self) -> dict[StateSymbol, list[str]]:
        """The responses that need tangent dynamics, by the state that is kicked."""
        found: dict[StateSymbol, list[str]] = {}
        for name, response in {} if self.asked.system.update else self.responses.items():
            found.setdefault(response.kicked, []).append(name)
        return found

    def tangent_runs(self, kicked: StateSymbol, names: Sequence[str], is_gaussian: bool) -> list[PreparedRun]:
        """For each output time but the last, a run whose tangent vector waits until then. They share their code.

        It starts as a random probe, and probe·tangent/N is the mean response, up to an error of order 1/√N.
        """
        run, states = self.asked, tuple((name, self.responses[name].state) for name in names)
        plan, onset = _tangent_plan(run.plan, kicked, states, is_gaussian)
        runs = []
        for column, time in enumerate(self.times[:-1]):
            times, values = self.times[column + 1 :], {**run.values, onset: float(time)}
            runs.append(replace(run, plan=plan, times=times, probes=np.empty(0, int), values=values))
        return runs

    def responses_of(
        self, kicked: StateSymbol, columns: Sequence[Sequence[Trajectory]], samples: int
    ) -> dict[str, np.ndarray]:
        """From the samples of each of the `tangent_runs`."""
        for failure in (column[-1].failure for column in columns if column[-1].failure):
            failure.args = (f"in the tangent dynamics that give the response, {failure}",)
            raise failure
        tables = {}
        for number, name in enumerate(self.kicks()[kicked]):
            at_once = float(self.responses[name].state == kicked) * np.eye(len(self.times))
            tables[name] = np.tile(at_once, (samples, 1, 1))
            for k, column in enumerate(columns):
                tables[name][:, k + 1 :, k] = [trajectory.records[number] for trajectory in column]
        return tables


@functools.lru_cache(maxsize=16)
def _without(plan: Plan, names: frozenset[str]) -> Plan:
    """Something is always left to record."""
    recorded = {name: x for name, x in plan.recorded.items() if name not in names}
    return replace(plan, recorded=recorded) if recorded else plan


@functools.lru_cache(maxsize=16)
def _with_field(plan: Plan) -> Plan:
    (field,) = plan.model.as_written[0].values()
    return replace(plan, recorded={**plan.recorded, _FIELD: Observable(plain(field), is_vector=True)})


@functools.lru_cache(maxsize=16)
def _tangent(model: MotionModel, onset: sp.Symbol) -> Tangent:
    return Tangent(model, gate=sp.Piecewise((0, t < onset), (1, True)))


@functools.lru_cache(maxsize=16)
def _tangent_plan(
    plan: Plan, kicked: StateSymbol, states: tuple[tuple[str, StateSymbol], ...], is_gaussian: bool
) -> tuple[Plan, sp.Symbol]:
    """The probe is drawn after all other disorder, which therefore is that of the run itself."""
    taken = names_in(*plan.written)
    onset = sp.Symbol(unused_name(["onset"], taken), real=True)
    model = _tangent(plan.model, onset)
    (partners,) = model.partners
    # Signs give the diagonal exactly. A tridiagonal matrix stands in a rotated basis, where the probe must be Gaussian.
    probe = RandomVector(unused_name(["probe"], taken), values=None if is_gaussian else (-1, 1)).component
    start = {**plan.start, **{partners[state]: probe if state == kicked else sp.S.Zero for state in plan.start}}
    norm = algebra.dot(probe, probe) if is_gaussian else N
    recorded = {name: Observable(algebra.dot(probe, vector_of(partners[s]).component) / norm) for name, s in states}
    changes = {"model": model, "start": start, "recorded": recorded, "disorder": (*plan.disorder, probe.base)}
    return replace(plan, written=(*plan.written, *model.written, probe), **changes), onset  # type: ignore[arg-type]
