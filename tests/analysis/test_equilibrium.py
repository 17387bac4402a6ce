import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk
from tests import statics
from tests.analysis import magnets

line = [rk.solve(statics.sk, T=1.5, h=0.5, n=n) for n in np.linspace(1, -1, 5)]


def fake(solution, size, shift=0.0, symmetric=0, **more):
    """A simulation that is off by `shift` + 2/N in everything."""
    exact = {"q": solution.q, "q2": solution.q**2, "energy": solution.energy} | more
    variables = {name: (["pattern"] * np.ndim(x), np.asarray(x) + shift + 2 / size) for name, x in exact.items()}
    errors = {f"{name}_error": (axes, np.full_like(x, 0.01)) for name, (axes, x) in variables.items()}
    attributes = {"N": size, "parameters": json.dumps(dict(solution.parameters)), "symmetric": symmetric}
    return xr.Dataset(variables | errors, attrs=attributes)


def test_one_size_is_taken_as_it_is():
    comparison = rk.compare(line[0], fake(line[0], 100))
    assert comparison.max_error == pytest.approx(0.02) and comparison.error["q"] == 0.01
    assert "q2: +0.02 ± 0.01" in repr(comparison)


def test_several_sizes_are_extrapolated_with_the_error_of_the_fit():
    sizes = np.array([1000, 2000, 8000])
    comparison = rk.compare(line[0], [fake(line[0], size, shift=0.003) for size in sizes])
    covariance = np.polyfit(1 / sizes, np.zeros(3), 1, w=np.full(3, 100), cov="unscaled")[1]
    assert comparison.difference["energy"] == pytest.approx(0.003)
    assert comparison.error["energy"] == pytest.approx(np.sqrt(covariance[1, 1]))
    curved = rk.compare(line[0], [fake(line[0], size, shift=1e6 / size**2) for size in sizes])
    assert 0.5 < abs(curved.difference["energy"]) / curved.error["energy"] < 1


@pytest.mark.parametrize("sizes", [(10, 20), (12, 16, 20)])
@pytest.mark.parametrize("temperature", [0.7, 2])
def test_the_error_holds_the_terms_that_the_fit_leaves_out(sizes, temperature):
    """Without disorder the data are exact, so those terms are all of the error."""
    total = rk.Spins("s").sum()
    magnet = rk.Hamiltonian(-(total**2) / (2 * rk.N) - 0.3 * total)
    results = [rk.enumerate_states(magnet, N=size, T=temperature) for size in sizes]
    comparison = rk.compare(rk.solve(magnet, T=temperature), results)
    scores = abs(comparison.difference / comparison.error).to_array()
    assert 0.5 < scores.max() < 2.5


@pytest.mark.slow
def test_an_exact_theory_is_refuted_as_seldom_as_by_gaussian_noise():
    """docs/sampling.md quotes this campaign. The constants of the extrapolation were set with another seed."""
    by_choice, *limits = magnets.campaign(1000, magnets.TWO_SIZES + magnets.THREE_SIZES, seed=2)
    for count in (2, 3):
        found = [magnets.scores(sizes, sums, *limits)[0] for sizes, sums in by_choice.items() if len(sizes) == count]
        worst = np.concatenate(found).max(axis=1)
        print(f"{count} sizes: {np.mean(worst > 3):.2%} miss by over three errors, median {np.median(worst):.2f}")
        assert np.mean(worst > 3) < 0.005 and np.median(worst) > 0.15


@pytest.mark.slow
def test_a_comparison_does_not_depend_on_the_unit_of_energy():
    unit, total = sp.Symbol("unit", positive=True), rk.Spins("s").sum()
    magnet, found = rk.Hamiltonian(-unit * (total**2 / (2 * rk.N) + total / 2)), []
    for joules in (1, 1e-21):
        point = {"T": 1.5 * joules, "unit": joules}
        results = [rk.enumerate_states(magnet, N=size, **point) for size in (8, 12)]
        comparison = rk.compare(rk.solve(magnet, **point), results)
        found.append([float(part["energy"]) / joules for part in (comparison.difference, comparison.error)])
        assert "0 on both sides" not in repr(comparison)
        assert not rk.monte_carlo(magnet, N=8, rng=0, samples=1, sweeps=256, **point).attrs["symmetric"]
        with pytest.raises(rk.InvalidInput, match="no solution"):
            rk.compare(rk.solve(magnet, T=3 * joules, unit=joules), results)
    assert found[1] == pytest.approx(found[0])


def test_single_samples_at_one_size_are_pooled_without_an_error():
    results = [fake(line[0], 100, shift).assign(q_error=np.nan) for shift in (-0.02, 0)]
    comparison = rk.compare(line[0], results, names="q")
    assert comparison.max_error == pytest.approx(0.01) and np.isnan(comparison.error["q"])


def test_single_samples_are_extrapolated_without_an_error():
    results = [fake(line[0], size).assign(q_error=np.nan) for size in (10, 20)]
    comparison = rk.compare(line[0], results, names="q")
    assert comparison.max_error < 1e-12 and np.isnan(comparison.error["q"])


def test_a_marginal_glass_allows_for_slower_corrections():
    unstable = rk.solve(statics.sk, T=0.5, h=0.1)
    comparison = rk.compare(unstable, [fake(unstable, N, 8 / N ** (2 / 3) - 2 / N) for N in (100, 400)])
    assert comparison.difference["energy"] == pytest.approx(float(comparison.error["energy"]), rel=0.05)


def test_a_line_may_mix_kinds_of_solution():
    hopfield = rk.replicate(rk.models.hopfield())
    hot, cold = (rk.solve(hopfield.ansatz(steps=k), T=T, alpha=0.3) for k, T in enumerate((2, 0.6)))
    (x,), (q0, q1), (r0, r1) = cold.x, cold.q, cold.r
    assert q1 - q0 > 0.1
    pairs = {"q": x * q0 + (1 - x) * q1, "q2": x * q0**2 + (1 - x) * q1**2, "r": x * r0 + (1 - x) * r1}
    comparison = rk.compare([hot, cold], [fake(hot, 100, r=hot.r), fake(cold, 100, **pairs)])
    assert comparison.difference[list(pairs)].to_array().values == pytest.approx(np.full((3, 2), 0.02))
    comparison.plot().figure.canvas.draw()
    plt.close("all")


@pytest.mark.slow
def test_a_broken_solution_meets_its_simulation():
    s, xi = rk.Spins("s"), rk.Patterns("xi", rk.N, condensed=0)
    m, mu = rk.overlap("m", xi, s), xi.index("mu")
    glass, point = rk.Hamiltonian(-rk.N / 2 * rk.Sum(m[mu] ** 2 - 1 / rk.N, mu) - s.sum() / 2), {"T": 0.7}
    solution = rk.solve(rk.replicate(glass).ansatz(steps=2), **point)
    results = [rk.monte_carlo(glass, N=size, rng=size, samples=200, sweeps=1024, **point) for size in (32, 96)]
    comparison = rk.compare(solution, results)
    assert abs(comparison.difference / comparison.error).to_array().max() < 3
    assert comparison.error["r"] < np.ptp(solution.r) / 6


def test_a_line_is_matched_by_its_parameters():
    simulations = [
        [fake(solution, size, solution.parameters["n"] / 100) for size in (50, 100)] for solution in line[::2]
    ]
    comparison = rk.compare(line, simulations)
    assert comparison.difference["q"].values == pytest.approx([-0.01, 0, 0.01])
    assert list(comparison.mean["n"]) == [-1, 0, 1] and comparison.curve.sizes["n"] == 5
    _, ax = plt.subplots()
    assert comparison.plot(ax, names="q") is ax
    assert any(np.array_equal(curve.get_ydata(), [x.q for x in line[::-1]]) for curve in ax.lines)
    assert len(comparison.plot().figure.axes) == 3
    plt.close("all")


def test_repeated_simulations_are_pooled():
    comparison = rk.compare(line[0], [fake(line[0], 100, shift) for shift in (-0.02, 0)])
    assert comparison.max_error == pytest.approx(0.01) and comparison.error["q"] == pytest.approx(0.01 / np.sqrt(2))


def test_loops_count_towards_the_largest_error_only_by_name():
    simulation = fake(line[0], 100, loop3=line[0].loop(3) + 1)
    assert rk.compare(line[0], simulation).max_error == pytest.approx(0.02)
    assert rk.compare(line[0], simulation, names="loop3").max_error == pytest.approx(1.02)


def test_only_condensed_overlaps_are_compared():
    solution = rk.solve(statics.hopfield, T=0.5, alpha=0.05, near=statics.RETRIEVAL)
    comparison = rk.compare(solution, fake(solution, 100, m=[solution.m[0], 5, 5], r=solution.r))
    assert comparison.max_error == pytest.approx(0.02) and {"m", "r"} <= set(comparison.mean)
    assert "`initial=`" in repr(comparison)
    assert not rk.compare(solution, fake(solution, 100).assign_attrs(initial="xi[0]")).notes
    assert "patterns was rounded" in repr(rk.compare(solution, fake(solution, 50)))
    comparison.plot().figure.canvas.draw()
    plt.close("all")


def test_what_symmetry_averages_away_is_left_out():
    solution = rk.solve(statics.sk, T=0.8, h=0, n=1.5)
    simulation = rk.enumerate_states(rk.models.sherrington_kirkpatrick(), N=4, T=0.8, h=0, n=1.5, rng=0)
    comparison = rk.compare(solution, simulation)
    assert "q" not in comparison.mean and "q2" in comparison.mean and "`q` is left out" in repr(comparison)


def test_an_unnamed_overlap_is_averaged_away_too():
    mattis = rk.Hamiltonian(-((rk.RandomVector("eta", (-1, 1)) @ rk.Spins("s")) ** 2) / (2 * rk.N))
    comparison = rk.compare(rk.solve(mattis, T=0.4), rk.monte_carlo(mattis, N=60, T=0.4, rng=0, sweeps=256, samples=8))
    assert comparison.max_error < 0.02 and "`w` is left out" in repr(comparison)


def test_enumeration_extrapolates_to_the_free_energy():
    sk = rk.models.sherrington_kirkpatrick()
    simulations = [rk.enumerate_states(sk, N=size, T=1.5, h=0.5, n=-1, rng=size, samples=8000) for size in (8, 11, 14)]
    comparison = rk.compare(line[-1], simulations)
    assert abs(comparison.difference["f"]) < min(2 * comparison.error["f"], 0.005)
    assert (comparison.by_size["f"] - comparison.theory["f"]).min() > 0.01


@pytest.mark.parametrize(
    ("theory", "simulation", "names", "reason"),
    [
        (fake(line[0], 10), line[0], None, "theory first"),
        (line[1:], fake(line[0], 10), None, "n = 1, .*no solution"),
        ([line[0], line[0]], fake(line[0], 10), None, "one branch"),
        (line[0], fake(line[0], 10), "m", "Choose among"),
        (line[0], [], None, "theory first"),
    ],
)
def test_sides_that_do_not_belong_together(theory, simulation, names, reason):
    with pytest.raises(rk.InvalidInput, match=reason):
        rk.compare(theory, simulation, names)


def test_what_is_zero_on_both_sides_is_drawn_only_by_name():
    paramagnet = rk.solve(statics.sk, T=2, h=0)
    result = fake(paramagnet, 10).assign(q=1e-32)
    comparison = rk.compare(paramagnet, result)
    assert "q: 0 on both sides" in repr(comparison)
    assert [len(comparison.plot(names=names).figure.axes) for names in (None, ["q", "q2", "energy"])] == [2, 3]
    plt.close("all")


@pytest.mark.parametrize("names", [None, "energy"])
def test_a_slope_that_is_small_by_accident_does_not_refute_a_right_theory(names):
    """From N = 8 to 12 the energy hardly changes, though it is still 0.007 from its limit."""
    magnetization = rk.Spins("s").sum() / rk.N
    magnet = rk.Hamiltonian(-rk.N * (magnetization**2 + magnetization) / 2)
    theory = rk.solve(magnet, T=1.5)
    small = rk.compare(theory, [rk.enumerate_states(magnet, N=size, T=1.5) for size in (8, 12)], names)
    assert 0.01 < abs(small.difference["energy"]) < small.error["energy"] < 0.1
    assert names is None or list(small.error) == list(small.by_size) == ["energy"]
