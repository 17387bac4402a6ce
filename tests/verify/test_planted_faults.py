"""Faults planted in the derivations themselves. The check that answers for each one fails."""

import pickle

import pytest
import sympy as sp

import replicatk as rk
from replicatk import T, models, n
from replicatk.codegen import flow
from replicatk.codegen.statics import functions
from replicatk.dynamics import closing, jacobi, lanczos, series, spin_flow
from replicatk.language import averages, words
from replicatk.language.indices import Index, reindex
from replicatk.language.symbols import declared
from replicatk.replica import action, nodes, theory
from replicatk.replica.broken import ansatz as broken
from replicatk.replica.broken import levels, tree
from replicatk.replica.landau import derivation
from replicatk.replica.laplace import limit
from replicatk.replica.symmetric import ansatz as symmetric
from replicatk.semantics import couplings, potentials, system
from replicatk.semantics.memory import filters
from replicatk.solvers.equilibrium import problem
from replicatk.solvers.saddle import equations as saddle
from replicatk.verify.statics import sampler_checks
from tests.cases import first_quick

SLIGHTLY = 1 + sp.Rational(1, 10**6)
u, eta, J = rk.Vector("u"), rk.RandomVector("eta"), rk.RandomMatrix("J", "symmetric")
A, B = (rk.RandomMatrix(name, "antisymmetric") for name in "AB")


def two_matrices():
    return rk.Dynamics({u: A @ B @ u + eta - u})


def shifted(expr):
    return reindex(expr, {index: index + 1 for index in declared(Index, expr)})


def after(change):
    """The function, with its result changed."""
    return lambda original: lambda *arguments, **options: change(original(*arguments, **options))


def cached(change):
    return lambda original: property(lambda self: change(original.func(self)))


def first_equation(change):
    return cached(lambda rows: type(rows)((x, change(y) if k == 0 else y) for k, (x, y) in enumerate(rows.items())))


def last_equation(change):
    return cached(
        lambda rows: type(rows)((x, change(y) if k == len(rows) - 1 else y) for k, (x, y) in enumerate(rows.items()))
    )


def slightly(x):
    return x * SLIGHTLY


def mixed_replicas(original):
    """Σ_a m̂_a m_a becomes Σ_ab m̂_a m_b/n, which is the same if all replicas are alike."""

    def coupling(c):
        if len(c.replicas) == 2:
            return original.fget(c)
        hats, orders = (nodes.ReplicaSum(nodes.Replicated(x, nodes.a), nodes.a) for x in (c.hat, c.order))
        return c.share * hats * orders / n

    return property(coupling)


def noisy_quench():
    return models.spherical_quench(T)


du, sk = models.transverse_force, models.sherrington_kirkpatrick
# The model, the check, and the place of the fault with what it makes of the original.
FAULTS = {
    "a sign in a rate": (du, "rates", system, "gradient", after(lambda x: -x)),
    "a shifted index": (du, "rates", system.System, "derivative", after(shifted)),
    "a dropped transpose": (du, "rates", words, "transpose", after(lambda pair: (1, pair[1]))),
    "a word that is not reversed": (two_matrices, "rates", words, "transpose", after(lambda x: (x[0], x[1][::-1]))),
    "a rate": (du, "rates", system.System, "derivative", after(slightly)),
    "Itô's term": (noisy_quench, "rates", system, "_laplacian", after(slightly)),
    "a multiplier": (noisy_quench, "rates", system.System, "drift_of_norm", after(lambda x: x + T / 10**6)),
    "the order of a truncation": (du, "truncation", closing, "truncated", lambda f: lambda x, k: f(x, k and k - 1)),
    "a moment": (du, "disorder averages", averages, "planar_pairings", after(lambda k: k + (k == 2))),
    "a site average": (du, "disorder averages", averages, "site_average", after(slightly)),
    "a series": (
        du,
        "short-time series",
        series.Series,
        "polynomial",
        after(lambda x: x + x.coeff(rk.t, 3) * rk.t**3 / 10**6),
    ),
    "a Lanczos coefficient": (
        du,
        "Lanczos closure",
        jacobi,
        "squared_coefficients",
        after(lambda b: [x * (1 + 1e-6) for x in b]),
    ),
    "the noise of a closure": (noisy_quench, "Lanczos closure", lanczos.LanczosClosure, "_spreading", after(slightly)),
    "a printed closure": (du, "Lanczos closure", lanczos, "_is_first", after(slightly)),
    "a kernel": (
        models.delayed_sequence,
        "kernels",
        filters,
        "_chain",
        after(lambda x: x._replace(drive=slightly(x.drive))),
    ),
    "a flow of spins": (models.nonreciprocal_hopfield, "rates", spin_flow.SpinFlow, "_updated", after(slightly)),
    "a coupling's variance": (sk, "disorder averages", couplings.Coupling, "covariance", after(slightly)),
    "a condensed pattern": (
        models.hopfield,
        "disorder averages",
        potentials,
        "site_energy",
        after(slightly),
    ),
    "a conjugate": (sk, "free energy", theory.Conjugate, "coupling", lambda f: property(lambda self: -f.fget(self))),
    "n for n - 1": (
        sk,
        "symmetric ansatz",
        theory.Conjugate,
        "weight",
        lambda _: property(lambda c: c.share * n ** (len(c.replicas) - 1)),
    ),
    "an equation": (
        models.ghatak_sherrington,
        "symmetric ansatz",
        symmetric.ReplicaSymmetric,
        "equations",
        last_equation(slightly),
    ),
    "a response": (
        models.perceptron,
        "symmetric ansatz",
        symmetric.ReplicaSymmetric,
        "equations",
        last_equation(slightly),
    ),
    "the energy": (sk, "symmetric ansatz", symmetric.ReplicaSymmetric, "energy", cached(slightly)),
    "the replicon": (models.hopfield, "replicon", symmetric.ReplicaSymmetric, "replicon", cached(slightly)),
    "replicas taken to be alike": (models.hopfield, "free energy", theory.Conjugate, "coupling", mixed_replicas),
    "an anomalous mode": (
        models.ghatak_sherrington,
        "anomalous modes",
        symmetric.ReplicaSymmetric,
        "anomalous",
        cached(slightly),
    ),
    "a second step": (sk, "two-step ansatz", broken, "_changes", after(lambda x: [*x[:2], *map(slightly, x[2:])])),
    "a third step": (
        sk,
        "three-step ansatz",
        broken,
        "_changes",
        after(lambda x: [*x[:3], *(1.0001 * y for y in x[3:])]),
    ),
    "a fourth step in the solver": (
        sk,
        "Parisi's recursion",
        saddle,
        "_variances",
        after(lambda x: [*x[:4], *(1.0001 * y for y in x[4:])]),
    ),
    "a field at T = 0": (
        sk,
        "zero temperature",
        tree,
        "one_site",
        lambda f: lambda trace, x, tilt=1, **rest: f(trace, slightly(x) if tilt == sp.oo else x, sp.S(tilt), **rest),
    ),
    "a printed χ": (sk, "zero temperature", levels.Nested, "curvature", after(lambda x: x * 1.0001)),
    "Laplace's f": (models.hopfield, "Laplace's limit", limit.Laplace, "free_energy", cached(lambda f: f * 1.0001)),
    "a Landau coefficient": (
        models.hopfield,
        "Landau expansion",
        derivation.Derivation,
        "exponent",
        after(lambda x: {graph: c * (1.01 if len(graph.edges) == 4 else 1) for graph, c in x.items()}),
    ),
    "a Landau field": (
        sk,
        "Landau expansion",
        derivation.Derivation,
        "exponent",
        after(lambda x: {graph: c * (1.01 if graph.fields and graph.edges else 1) for graph, c in x.items()}),
    ),
    "a sampler's temperature": (
        sk,
        "Monte Carlo",
        sampler_checks,
        "monte_carlo",
        lambda f: lambda H, params, **rest: f(H, params=params | {T: 1.05 * params[T]}, **rest),
    ),
    "a step": (sk, "one-step ansatz", tree.Tree, "_across", after(slightly)),
    "a Gaussian overlap": (
        models.spherical_hopfield,
        "one-step ansatz",
        broken.Broken,
        "equations",
        first_equation(slightly),
    ),
    "a break": (sk, "one-step ansatz", broken.Broken, "equations", last_equation(lambda x: x * 1.0001)),
    "a Jacobian": (sk, "gradients", symmetric.ReplicaSymmetric, "longitudinal", cached(slightly)),
    "a fault only at n < 0": (
        sk,
        "gradients",
        symmetric.ReplicaSymmetric,
        "free_energy",
        cached(lambda f: f * (1 + (abs(n) - n) / 10**4)),
    ),
    "the solver's quadrature": (
        sk,
        "solver's code",
        functions.CompiledEquations,
        "points",
        after(lambda x: type(x)(x.table * (1 + 1e-6), x.size)),
    ),
    "generated code": (du, "numpy backend", flow.Flow, "rates", after(lambda x: x * (1 + 1e-6))),
}


def forget():
    """Whatever was derived with or without the fault."""
    sp.core.cache.clear_cache()
    for function in (action._action, problem._theory, averages.site_average):
        getattr(function, "cache_clear", tuple)()


@pytest.mark.parametrize("name", first_quick(FAULTS, 3))
def test_a_fault_is_caught(name):
    build, check, owner, attribute, fault = FAULTS[name]
    assert rk.verify.model(build(), checks=check).passed == [check]
    forget()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, attribute, fault(vars(owner)[attribute]))
            with pytest.raises(rk.verify.Counterexample) as caught:
                rk.verify.model(build(), checks=check)
            error = pickle.loads(pickle.dumps(caught.value))
            assert error.check == check and error.left != error.right
            with pytest.raises(rk.verify.Counterexample):
                error.replay()
    finally:
        forget()
