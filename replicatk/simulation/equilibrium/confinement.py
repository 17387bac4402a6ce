"""Real spins without bounds have a law only if the energy confines them."""

import numpy as np

from replicatk.codegen.statics.energy_terms import degree_in
from replicatk.errors import InvalidInput, UnsupportedModel
from replicatk.language.symbols import StateSymbol
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.structures import Model
from replicatk.simulation.equilibrium.system import SampledSystem

# A ray is followed out to this multiple of its start, which lets even a very weak penalty show.
_FAR = 1e12


def _refusal(system: SampledSystem, state: StateSymbol, cause: str) -> UnsupportedModel:
    return UnsupportedModel(
        f"nothing confines the real spins `{state}` at N = {system.size}: {cause}. So Z is infinite. Add a penalty "
        f"such as `lam * ({state} @ {state}) / 2` with a large enough lam, or declare them with `between=`."
    )


def check_count(system: SampledSystem) -> None:
    """Spins that only patterns hold need a pattern for each of their directions."""
    terms = system.terms
    # Other sums are only reported, such as the overlap with a teacher.
    sums = [total for variable, total in terms.sums.items() if terms.collective.has(variable)]
    for state, spin in terms.spins.items():
        prior, own = system.problem.priors[state], [x for x, function in terms.vectors.items() if function.has(spin)]
        is_coupled = any(vector in coupling[1:] for coupling in terms.strengths for vector in own)
        has_penalty = any(degree_in(total.function, spin) > 1 for total in sums)
        # Spins with one bound are held by a linear term too.
        if prior.low > -np.inf or prior.high < np.inf or not prior.is_real or is_coupled or has_penalty:
            continue
        holds = sum(total.function.has(spin) for total in sums)
        projections = [x for family in terms.potentials for x in terms.projections_in(family) if x.vector in own]
        holds += sum(len(system.layout.columns[x.family]) for x in projections)
        if holds < prior.size:
            raise _refusal(system, state, f"the energy depends on only {holds} of their {prior.size} directions")


def check_rays(system: SampledSystem, model: Model, spins: np.ndarray, beta: float) -> None:
    """Along the way out from these spins, or from one of them, the weight must fall faster than the volume grows."""
    unbounded = [state for state, prior in system.problem.priors.items() if prior.is_unbounded]
    for state in unbounded:
        prior, own = system.problem.priors[state], system.layout.spins[state]
        rays = np.tile(spins, (3, 1))
        longest = own.start + np.abs(spins[own] - prior.middle).argmax()
        rays[1, own] = prior.middle + _FAR * (spins[own] - prior.middle)
        rays[2, longest] = rays[1, longest]
        try:
            states = system.states(system.model(model.matrix, model.table, model.sites), rays)
        except InvalidInput:  # the energy overflows
            continue
        energies = np.where(states[:, at.VIOLATIONS] > 0, np.inf, states[:, at.COUPLING] + states[:, at.REST])
        rises = energies[1:] - (energies[0] if np.isfinite(energies[0]) else -np.inf)
        # Half of the volume's growth, since a chain may still be far above its typical energy.
        if (beta * rises < np.log(_FAR) * np.array([prior.size, 1]) / 2).any():
            raise _refusal(system, state, "far out the energy falls, or grows too slowly for this temperature")
