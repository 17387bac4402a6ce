"""The dataset that a finished Monte Carlo run returns, and its warnings."""

from collections.abc import Sequence

import numpy as np
import sympy as sp
import xarray as xr

from replicatk.language.symbols import LabelsSymbol, MatrixSymbol, N, RandomSymbol
from replicatk.runtime.point import warn
from replicatk.simulation.equilibrium import observables
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.configurations import random_spins
from replicatk.simulation.equilibrium.evolving import EvolvingRun
from replicatk.simulation.equilibrium.runs import SamplerRun, Stage
from replicatk.simulation.equilibrium.system import SampledSystem
from replicatk.simulation.equilibrium.verdicts import Judge, SamplingOutcome

# The names in a result beside those of the quantities.
_OTHER_NAMES = ("P_q", "overlap", "sample", "equilibrated", "left_basin", "loop2", "loop3", "loop4")


def check_names(system: SampledSystem) -> None:
    """Refuse an observable with a name that is taken, before the work is done."""
    extras = {name: np.zeros(1) for name in system.problem.observed}
    quantities = Stage(np.zeros((1, system.layout.record_width)), np.empty(0), extras, np.empty(0)).quantities(system)
    names = [name + suffix for name in quantities for suffix in ("", "_error", "_samples")]
    observables.by_name([(name, None) for name in (*names, *(x for x in _OTHER_NAMES if x in extras))])


def reported(judge: Judge, runs: Sequence[SamplerRun], samples: int, outcome: SamplingOutcome) -> xr.Dataset:
    system, stage = judge.system, outcome.stage
    quantities = stage.quantities(system)
    estimates: observables.Estimates = {
        name: (values.mean(axis=0), np.hypot(judge.error(values), outcome.biases.get(name, 0)))
        for name, values in quantities.items()
    }
    variables = observables.with_errors(system, estimates)
    axes = (*observables.vector_axes(system, 1), "overlap")
    shares = stage.shares if len(axes) > 1 else stage.shares[:, 0]
    variables += [("P_q", (axes, shares.mean(axis=0))), ("P_q_error", (axes, judge.error(shares)))]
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
    result = observables.dataset(system, variables, attributes)
    for complaint in complaints:
        warn(complaint, stacklevel=3)
    return result.assign_coords(overlap=system.bins.centres)


def _evolved(system: SampledSystem, runs: Sequence[SamplerRun], taken: set[str]) -> observables.Variables:
    """The last disorder of each sample, in the shapes that `disorder=` takes."""
    samples = [run.evolved() for run in runs if isinstance(run, EvolvingRun)]
    variables: observables.Variables = []
    for symbol in samples[0] if samples else ():
        axes = _axes_of_disorder(system, symbol)
        is_taken = symbol.name in {*taken, "sample", "overlap", "pattern", "site", "site_2", "vector", "vector2"}
        array = np.array([sample[symbol] for sample in samples])
        name = f"{symbol.name}_disorder" if is_taken else symbol.name
        variables.append((name, (("sample", *axes), array)))
    return variables


def _axes_of_disorder(system: SampledSystem, symbol: sp.Symbol) -> tuple[str, ...]:
    def sites(size: sp.Expr) -> str:
        """Other species than that of N sites are numbered."""
        return "site" if size == N else f"site_of_species_{system.terms.species.index(size)}"

    if isinstance(symbol, MatrixSymbol):
        rows, columns = map(sites, symbol.shape)
        return rows, f"{columns}_2" if symbol.is_square else columns
    if isinstance(symbol, RandomSymbol):
        return *observables.pattern_axis(system, symbol), sites(symbol.size)
    if isinstance(symbol, LabelsSymbol):
        return observables.pattern_axis(system, symbol.family)
    return (f"{symbol.name}_entry",)


def _is_symmetric(system: SampledSystem, run: SamplerRun) -> bool:
    """Whether H(−s) = H(s), so that whatever is odd in the spins averages to 0."""
    if not all(prior.is_symmetric for prior in system.problem.priors.values()):
        return False
    spins = np.array([*run.starts, *run.spins[:, 0], *(random_spins(system, run.rng) for _ in range(16))])
    states = system.states(run.model(), np.array([spins, -spins]))
    energies = (states[..., at.COUPLING] + states[..., at.REST]) / system.problem.temperature
    energies += np.pi * states[..., at.VIOLATIONS]
    return bool(np.allclose(energies[0], energies[1], rtol=1e-12, atol=1e-12))
