"""The response of discrete spins, from the noise of their updates.

The response to a field is the correlation with the derivative, by that field, of the log-probability of the path. A
spin that has its turn adds (s − ⟨s⟩)/T to that derivative. A parallel update is one such turn of all spins. Under
Glauber updates few spins have a turn at any one time, so the turns in a short *window* around t0 are taken together.
"""

import itertools
import math

import numpy as np
import sympy as sp

from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.symbols import N, t
from replicatk.runtime.memory import require_memory
from replicatk.semantics.parameters import function_of_time, value_of, with_values
from replicatk.semantics.run import PreparedRun

# It keeps a whole number of updates, or of parts of a window, from being rounded down to the next.
_ROUNDING = 1e-9


def _glauber_windows(times: np.ndarray, size: float, samples: int, is_driven: bool) -> list[np.ndarray]:
    """For each output time but the last, the edges of the equal parts of its window.

    A window that reaches w to each side leaves an error of order 1/√(w·N·samples), and a bias of order w². The field
    counts as constant within a part, which adds a bias of the order of its length. Both stay below the error.
    """
    if (np.diff(times) * size < 2 - _ROUNDING).any():
        raise InvalidInput(
            f"the response needs two Glauber updates between output times, so space them by 2/N = {2 / size:g} or more."
        )
    reach, windows = (size * samples) ** (-1 / 5), []
    for time, later in itertools.pairwise(times):
        length = max(math.floor(min(reach**2, (later - time) / 2) * size + _ROUNDING), 1) / size
        after = max(math.floor(min(reach, later - time) / length + _ROUNDING), 2)
        # A drive may switch at t0, and the impulse belongs to the time after that.
        before = 0 if is_driven else math.floor(min(reach, time) / length)
        windows.append(np.clip(time + length * np.arange(-before, after + 1), 0, later))
    return windows


class SpinResponse:
    """`table` needs the spins and their fields at the `times`, which are those of the run and some more."""

    def __init__(self, run: PreparedRun, outputs: np.ndarray, samples: int) -> None:
        (spins,), system = run.system.states, run.system
        self._outputs, self._size, self._is_parallel = outputs, run.values[N], system.update == "parallel"
        if self._is_parallel:
            self._windows = list(outputs[:-1, None] + np.arange(2))
        else:
            is_driven = any(expr.has(t) for expr in system.expressions)
            self._windows = _glauber_windows(outputs, self._size, samples, is_driven)
        self.times = np.unique(np.concatenate([run.times, *self._windows]))
        require_memory(4 * len(self.times) * self._size, "the response of spins", "Ask for fewer output times.")

        schedule = with_values(dict(system.temperatures).get(spins, sp.S.Zero), run.values)
        self._temperatures = function_of_time(schedule, "the temperature")(self.times)
        if (self._temperatures <= 0).any():
            raise UnsupportedModel("the response of spins is computed only at T > 0. Take a small T.")
        values, priors = (np.array([value_of(x, run.values) for x in xs]) for xs in (spins.values, spins.weights))
        self._values, self._priors = values[priors > 0], priors[priors > 0]

    def table(self, spins: np.ndarray, fields: np.ndarray) -> np.ndarray:
        """Over the output times that these records have reached."""
        rows = np.searchsorted(self.times, self._outputs)
        rows = rows[rows < len(spins)]
        table = np.zeros((len(rows), len(rows)))
        for column, window in enumerate(self._windows[: max(len(rows) - 1, 0)]):
            edges = np.searchsorted(self.times, window)
            # Each part gives the response to an impulse at its end. These weights read a line through them at t0.
            lags = window[1:] - self._outputs[column]
            weights = [1.0] if self._is_parallel else np.linalg.pinv(np.vander(lags, 2))[1]
            parts = zip(weights, edges, edges[1:], strict=False)
            surprise = sum(weight * self._surprise(spins, fields, start, end) for weight, start, end in parts)
            table[column + 1 :, column] = spins[rows[column + 1 :]] @ surprise / self._size
        for column, row in enumerate([] if self._is_parallel else rows):
            chances = self._chances(fields, row)
            variances = self._values**2 @ chances - (self._values @ chances) ** 2
            table[column, column] = variances.mean() / self._temperatures[row]
        return table

    def _chances(self, fields: np.ndarray, row: int) -> np.ndarray:
        """The probability of each value, along the first axis, for a spin that has its turn."""
        exponents = np.outer(self._values, fields[row]) / self._temperatures[row]
        weights = self._priors[:, None] * np.exp(exponents - exponents.max(axis=0))
        return weights / weights.sum(axis=0)

    def _surprise(self, spins: np.ndarray, fields: np.ndarray, start: int, end: int) -> np.ndarray:
        """The derivative of the log-probability between two rows, over the share of the spins that have had a turn."""
        chances = self._chances(fields, start)
        surprise = (spins[end] - self._values @ chances) / self._temperatures[start]
        if self._is_parallel:
            return surprise
        share = 1 - (1 - 1 / self._size) ** round((self.times[end] - self.times[start]) * self._size)
        # A spin that looks the same may have had its turn or not, and Bayes' rule weighs the two.
        own = np.abs(self._values[:, None] - spins[end]).argmin(axis=0)
        redrawn = share * chances[own, np.arange(len(own))]
        has_had_turn = np.where(spins[end] == spins[start], redrawn / (redrawn + 1 - share), 1.0)
        return has_had_turn * surprise / share
