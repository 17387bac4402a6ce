"""The dataset that a finished Monte Carlo run returns, and its warnings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from replicatk.language.symbols import MatrixSymbol, RandomSymbol
from replicatk.runtime.point import warn
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.evolving import EvolvingRun
from replicatk.simulation.equilibrium.runs import Run
from replicatk.simulation.equilibrium.system import System
from replicatk.simulation.equilibrium.verdicts import Judge, Outcome


def reported(judge: Judge, runs: Sequence[Run], samples: int, outcome: Outcome) -> xr.Dataset:
    system, stage = judge.system, outcome.stage
    quantities = stage.quantities(system)
    estimates = {
        name: (values.mean(axis=0), np.hypot(judge.error(values), outcome.biases.get(name, 0)))
        for name, values in quantities.items()
    }
    variables = observables.with_errors(system, estimates)
    variables += [("P_q", (("overlap",), stage.shares.mean(axis=0)))]
    variables += [("P_q_error", (("overlap",), judge.error(stage.shares)))]
    for name, values in quantities.items():
        by_sample = values.reshape(-1, samples, *values.shape[1:]).mean(axis=0)
        variables.append((f"{name}_samples", (("sample", *observables.axes_of(system, name)), by_sample)))

    left = judge.has_left(stage).reshape(-1, samples).any(axis=0)
    complaints = []
    if system.problem.start is not None:
        variables.append(("left_basin", ((), left.any())))
        variables.append(("left_basin_samples", (("sample",), left)))
    if left.any():
        complaints.append(
            f"{left.sum()} of {samples} samples left the basin of `initial`: their cosine to it fell below "
            f"{judge.basin:g}. The averages include them, and `left_basin_samples` says which they are. If the state "
            "lies that far from its start, lower `basin`."
        )
    elif outcome.doubts:
        options = "`sweeps`" if "sweeps" in outcome.settings else "`duration` or `separation`"
        used = ", ".join(f"{name} = {value:,g}" for name, value in outcome.settings.items() if name != "steps")
        complaints.append(
            f"the run has not equilibrated at {used}: {'; '.join(outcome.doubts)}. Its errors may be too small. "
            f"Raise {options}, or use a smaller N or a higher T."
        )
    variables.append(("equilibrated", ((), not complaints)))
    variables += _evolved(system, runs[:samples], {name for name, _ in variables})
    attributes = system.problem.attributes(
        method="Monte Carlo",
        samples=samples,
        runs=len(runs),
        rungs=len(outcome.ladder.betas),
        symmetric=int(outcome.ladder.reflects and _is_symmetric(system, runs[0])),
        status=" ".join(complaints) or "equilibrated",
        **outcome.settings,
    )
    result = observables.dataset(variables, attributes)
    for complaint in complaints:
        warn(complaint, stacklevel=3)
    return result.assign_coords(overlap=_centres(runs[0].histogram))


def _centres(histogram: at.Histogram) -> np.ndarray:
    return (histogram.lowest + histogram.width * (np.arange(len(histogram.counts)) + 0.5)).round(12)


def _evolved(system: System, runs: Sequence[Run], taken: set[str]) -> list[tuple[str, Any]]:
    """The last disorder of each sample, in the shapes that `disorder=` takes."""
    samples = [run.evolved() for run in runs if isinstance(run, EvolvingRun)]
    variables = []
    for symbol in samples[0] if samples else ():
        axes: tuple[str, ...] = ("site", "site_2") if isinstance(symbol, MatrixSymbol) else (f"{symbol.name}_entry",)
        if isinstance(symbol, RandomSymbol):
            axes = (*observables.pattern_axis(system, symbol), "site")
        is_taken = symbol.name in {*taken, "sample", "overlap", "pattern", "site", "site_2"}
        array = np.array([sample[symbol] for sample in samples])
        variables.append((symbol.name + "_disorder" * is_taken, (("sample", *axes), array)))
    return variables


def _is_symmetric(system: System, run: Run) -> bool:
    """Whether H(−s) = H(s), so that whatever is odd in the spins averages to 0."""
    spins = np.array([*run.starts, *run.spins[:, 0], *(run.random_spins() for _ in range(16))])
    states = system.states(run.model(), np.array([spins, -spins]))
    energies = (states[..., at.COUPLING] + states[..., at.REST]) / system.problem.temperature
    energies += np.pi * states[..., at.VIOLATIONS]
    return bool(np.allclose(energies[0], energies[1], rtol=1e-12, atol=1e-12))
