"""Updates of discrete spins in a population."""

from collections.abc import Callable

import numpy as np

from replicatk.codegen.backends import BackendArray
from replicatk.codegen.start import on_values
from replicatk.errors import IntegrationError, UnsupportedModel
from replicatk.runtime.interrupts import stop_if_cancelled
from replicatk.semantics.parameters import value_of
from replicatk.solvers.two_time.grid import TimeGrid
from replicatk.solvers.two_time.motion import ProcessMotion, Records
from replicatk.solvers.two_time.population import Population
from replicatk.solvers.two_time.stepping import History

# A field counts as zero below this share of the largest, so that rounding never decides a tie.
_TIE = 1e-12


class _HeatBath:
    """A spin takes the value v with a probability proportional to its prior times exp(v·field/T)."""

    def __init__(self, motion: ProcessMotion, field: BackendArray, temperature: float) -> None:
        xp, spins, values = motion.xp, motion.variables[0].base, motion.job.values
        self.xp, self.values = xp, [value_of(value, values) for value in spins.values]
        priors = [value_of(weight, values) for weight in spins.weights]
        allowed = [value for value, prior in zip(self.values, priors, strict=True) if prior > 0]
        best = xp.maximum(min(allowed) * field, max(allowed) * field)
        losses = [xp.maximum(best - value * field, 0.0) for value in self.values]
        if temperature > 0:
            weights = [prior * xp.exp(loss / -temperature) for prior, loss in zip(priors, losses, strict=True)]
        else:
            tie = _TIE * float(abs(field).max())
            weights = [prior * (loss <= tie) for prior, loss in zip(priors, losses, strict=True)]
        total = sum(weights[1:], weights[0])
        self.chances = [weight / total for weight in weights]

    def moment(self, order: int) -> BackendArray:
        first, *others = (value**order * chance for value, chance in zip(self.values, self.chances, strict=True))
        return sum(others, first)

    def drawn(self, uniform: BackendArray) -> BackendArray | float:
        spins, below = self.values[0], 0.0
        for value, chance in zip(self.values[1:], self.chances, strict=False):
            below = below + chance
            spins = self.xp.where(uniform >= below, value, spins)
        return spins


def update(
    motion: ProcessMotion, representation: Population, grid: TimeGrid, advance: Callable[[float], None]
) -> Records:
    """Under Glauber updates, all spins whose turn comes during a step see the field at its start."""
    xp, job, times, outputs = motion.xp, motion.job, grid.times.tolist(), set(grid.outputs.tolist())
    is_parallel, spins, y = job.process.system.update == "parallel", motion.variables[0].base, motion.start()
    y[0] = xp.asarray(on_values(representation.backend.to_host(y[0]), spins, job.values))
    histories = {k: History(motion, kernel, grid.times, y[k]) for k, kernel in job.knots.kernels.items()}
    temperatures = motion.temperatures[0](grid.times + grid.margin) if motion.temperatures else 0 * grid.times
    at_once = []
    for row, (time, temperature) in enumerate(zip(times, temperatures.tolist(), strict=True)):
        stop_if_cancelled()
        for number, history in histories.items():
            # A parallel update remembers the unit of time that it ends. The generated code adds that unit's signal.
            y[number] = history.value(time + 1 if is_parallel else time + grid.margin, row, is_held=True)
        field, *rates = motion.rates(time + grid.margin, y, is_watched=True, is_output=row in outputs)
        field = xp.zeros(representation.size) + field
        if not np.isfinite(float(field.sum())):
            raise IntegrationError(f"the field is NaN or infinite at t = {time:.6g}. Check the model there.", time)
        bath = _HeatBath(motion, field, temperature)
        step = times[row + 1] - time if row + 1 < len(times) else 1.0
        share = 1.0 if is_parallel else -np.expm1(-step)
        uniform = representation.uniforms() / share
        drawn, has_turn = bath.drawn(uniform), uniform < 1
        if row in outputs and motion.readers:
            if temperature <= 0:
                raise UnsupportedModel("the response of spins is computed only at T > 0. Take a small T.")
            # The response to a field is the correlation with the derivative of the log-probability of the update.
            motion.readers[spins].append(
                has_turn * (drawn - bath.moment(1)) / (temperature * step * representation.size)
            )
            at_once.append(0.0 if is_parallel else float((bath.moment(2) - bath.moment(1) ** 2).mean()) / temperature)
        y[0] = xp.where(has_turn, drawn, y[0])
        for number, rate in enumerate(rates, start=1):
            if number in histories:
                histories[number].note(row, rate)
            else:
                y[number] = 0 * y[number] + rate if is_parallel else y[number] + step * rate
        representation.budget.review(row + 1, len(times), times[-1])
        advance((row + 1) / len(times))
    records = motion.records()
    for name in job.pairs.responses:
        np.fill_diagonal(records.observed[name], at_once)
    return records
