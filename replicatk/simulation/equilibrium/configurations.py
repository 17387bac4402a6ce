"""The configurations from which chains start: at random, in order, or as the user says."""

import itertools

import numpy as np

from replicatk.codegen.statics.on_arrays import evaluate
from replicatk.errors import InvalidInput
from replicatk.language.symbols import GivenSymbol, StateSymbol, declared
from replicatk.semantics.laws import outcomes_at
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.site_values import SiteValues
from replicatk.simulation.equilibrium.structures import Model
from replicatk.simulation.equilibrium.system import Arrays, SampledSystem

# So many patterns of each family are tried as directions.
_DIRECTIONS = 4


def nearest(system: SampledSystem, vectors: np.ndarray) -> np.ndarray:
    """The closest configurations that the spins can take."""
    parts = system.layout.by_state(vectors).items()
    return np.concatenate([system.problem.priors[x].nearest(part, system.units[x]) for x, part in parts], axis=-1)


def random_spins(system: SampledSystem, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([prior.draw(rng, system.units[state]) for state, prior in system.layout.priors.items()])


def _lowest(system: SampledSystem, model: Model, candidates: np.ndarray) -> np.ndarray:
    states = system.states(model, candidates)
    return candidates[np.lexsort([states[:, at.COUPLING] + states[:, at.REST], states[:, at.VIOLATIONS]])[0]]


def ordered_spins(system: SampledSystem, model: Model, spins: np.ndarray) -> np.ndarray:
    """The lowest in energy of the uniform states, of those along a few random vectors, and of copies of a teacher.

    Several vectors of spins take turns to choose, from the given `spins` on.
    """
    layout = system.layout
    for state in [*layout.spins] * min(2, len(layout.spins)):
        own = _directions(system, model, state)
        candidates = np.tile(spins, (len(own), 1))
        candidates[:, layout.spins[state]] = own
        spins = _lowest(system, model, candidates)
    copies = _copies_of_teachers(system, model, spins)
    return _lowest(system, model, np.array([spins, *copies])) if copies else spins


def _directions(system: SampledSystem, model: Model, state: StateSymbol) -> np.ndarray:
    layout, prior, unit = system.layout, system.problem.priors[state], system.units[state]
    columns = [column for own in layout.columns.values() for column in own[:_DIRECTIONS]]
    random = model.sites[layout.sites[state.size]].T[columns]
    directions = np.array([np.ones(prior.size), *(vector for vector in random if vector.any())])
    directions = np.vstack([directions, -directions])
    if prior.is_real:
        return prior.nearest(np.vstack([directions, prior.middle + unit * directions]), unit)
    reach = 1e6 * np.abs(prior.law.values).max(initial=0) or 1
    return np.vstack([prior.nearest(reach * directions, unit), np.outer(prior.law.values, directions[0])])


def _copies_of_teachers(system: SampledSystem, model: Model, spins: np.ndarray) -> list[np.ndarray]:
    """For each fixed vector: the spins at which one moving vector, or each of them, comes closest to it."""
    layout, vectors = system.layout, list(system.terms.vectors)
    teachers = [vector for vector in vectors if vector.is_fixed]
    if not teachers:
        return []
    values, copies = SiteValues(system), []
    images = values.terms(model.sites[: layout.site_count])[1]
    for teacher in teachers:
        students = [vectors.index(x) for x in system.terms.replicated if x.size == teacher.size]
        for chosen in {tuple(students), *itertools.combinations(students, 1)} - {()}:
            misses = ((images[..., chosen] - images[..., [vectors.index(teacher)]]) ** 2).sum(axis=-1)
            # Of equally good values the shortest is taken, as for a spin that a mask hides.
            misses += 1e-9 * values.lengths().T
            closest = values.configuration(np.nan_to_num(misses, nan=np.inf).argmin(axis=1))
            copy = spins.copy()
            for own in (own for state, own in layout.spins.items() if state.size == teacher.size):
                copy[own] = closest[own] if closest[own].any() or system.is_discrete else spins[own]
            copies.append(nearest(system, copy))
    return copies


def given_spins(system: SampledSystem, arrays: Arrays, spins: np.ndarray) -> np.ndarray:
    """The `spins` with the starts in their places.

    An expression is moved to the closest configuration. An array must be one, up to its length on the sphere.
    """
    problem, spins = system.problem, spins.copy()
    for state, start in (problem.start or {}).items():
        prior = problem.priors[state]
        vector = np.broadcast_to(evaluate(start, arrays, problem.values), prior.size)
        if not np.isfinite(vector).all() or (vector == prior.middle).all():
            raise InvalidInput(
                f"the start of `{state}` is NaN, infinite or neutral, so it marks no basin. Choose another."
            )
        spins[system.layout.spins[state]] = closest = prior.nearest(vector, system.units[state])
        is_off = (
            (vector < prior.low) | (vector > prior.high) | prior.is_discrete & ~np.isclose(closest, vector, rtol=1e-6)
        )
        if declared(GivenSymbol, start) and is_off.any():
            allowed = f"between {prior.low:g} and {prior.high:g}"
            if prior.is_discrete:
                allowed = f"one of {tuple(value for value, _ in outcomes_at(state, problem.values))}"
            raise InvalidInput(
                f"the start of `{state}` has the entry {vector[np.abs(closest - vector).argmax()]:g}, but each spin is "
                f"{allowed}. Use those."
            )
    return spins
