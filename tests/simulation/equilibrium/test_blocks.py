"""Sweeps by blocks of sites, which read most of a large matrix in single precision."""

from dataclasses import replace

import numpy as np
import pytest
import sympy as sp

import replicatk as rk
from replicatk.simulation.equilibrium import structures as at
from replicatk.simulation.equilibrium.blocks import NO_BLOCKS
from replicatk.simulation.equilibrium.ladder import ladder_at
from replicatk.simulation.equilibrium.launching.on_cpu import finished
from replicatk.simulation.equilibrium.problem import read_problem
from replicatk.simulation.equilibrium.runs import SamplerRun
from replicatk.simulation.equilibrium.system import SampledSystem

J, h = rk.RandomMatrix("J", "symmetric"), sp.Symbol("h", real=True)
s, three = rk.Spins("s"), rk.Spins("s", values=(-1, 0.3, 2), weights=(0.5, 0.3, 0.2))
# Each with its field.
MODELS = {
    "couplings alone": (rk.Hamiltonian(-(s @ J @ s) / 2), None),
    "a field of 0": (rk.Hamiltonian(-(s @ J @ s) / 2 - h * s.sum()), 0),
    "a field": (rk.Hamiltonian(-(s @ J @ s) / 2 - h * s.sum()), 0.4),
    "three values": (rk.Hamiltonian(-(three @ J @ three) / 2), None),
}


def gaussian(size):
    """With a diagonal."""
    entries = np.random.default_rng(size).normal(size=(size, size))
    return (entries + entries.T) / np.sqrt(2 * size)


def swept(name, matrix, sweeps, rungs=1, temperature=1, by_blocks=True):
    """The spins, the fields and the energies of the chains afterwards, and the mean record."""
    hamiltonian, field = MODELS[name]
    point = {"size": None, "temperature": temperature, "n": 0, "rng": 1, "params": None}
    keywords = {} if field is None else {"h": field}
    system = SampledSystem(read_problem(hamiltonian, keywords=keywords, disorder={J: matrix}, **point))
    run, ladder = SamplerRun(system, 0, 0), ladder_at(system, np.linspace(1, 0.8, rungs))
    assert run.model().blocks.far.size
    model = run.model() if by_blocks else replace(run.model(), blocks=NO_BLOCKS)
    states = run.states(model, ladder)
    record = finished(run.measuring(model, ladder, states, run.watch(states), 1, sweeps))
    spins, fields = system.spins_in(states), states[..., system.layout.parts.fields :][..., : len(matrix)]
    assert (spins != run.spins).mean() > 0.1
    return spins, fields, states[..., at.COUPLING], record


@pytest.mark.parametrize(("size", "rungs"), [(256, 1), (267, 1), (288, 4), (315, 5)])
def test_fields_and_energies_are_exact_where_single_precision_holds_the_couplings(size, rungs):
    matrix = np.sign(gaussian(size)) / np.sqrt(size)
    spins, fields, energies, _ = swept("a field", matrix, 5, rungs)
    np.testing.assert_allclose(fields, -spins @ matrix, rtol=0, atol=1e-12)
    np.testing.assert_allclose(energies, -((spins @ matrix) * spins).sum(axis=-1) / 2, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", MODELS)
def test_the_chains_are_those_of_double_precision(name):
    found, exact = (swept(name, gaussian(267), 20, rungs=3, by_blocks=by_blocks) for by_blocks in (True, False))
    np.testing.assert_array_equal(found[0], exact[0])
    np.testing.assert_allclose(found[-1][:, at.ENERGY], exact[-1][:, at.ENERGY], rtol=1e-6)
    np.testing.assert_allclose(found[-1][:, at.Q :], exact[-1][:, at.Q :], rtol=0, atol=1e-13)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_rounding_does_not_build_up_in_any_unit_of_energy(unit):
    """It is largest just before the states are computed afresh. Left to itself it would reach 1e-5 here."""
    matrix = unit * gaussian(256)
    spins, fields, energies, _ = swept("couplings alone", matrix, 2**14, temperature=unit)
    assert 0 < np.std((fields + spins @ matrix) / unit) < 2e-6
    np.testing.assert_allclose(energies, -((spins @ matrix) * spins).sum(axis=-1) / 2, rtol=1e-6)


def test_cold_chains_keep_to_double_precision():
    matrix = gaussian(256)
    spins, fields, *_ = swept("couplings alone", matrix, 20, temperature=0.05)
    np.testing.assert_allclose(fields, -spins @ matrix, rtol=0, atol=1e-13)
