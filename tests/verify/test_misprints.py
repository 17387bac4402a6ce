"""The papers' misprints. Each printed form is refuted, and the corrected one stands.

Du is Du, Behera, Rao and Vaikuntanathan, and DFM is Dotsenko, Franz and Mézard.
"""

import functools

import pytest
import sympy as sp

import replicatk as rk
from replicatk import N, T, n, t
from replicatk.verify import Counterexample, identity, nonnegative

pytestmark = pytest.mark.slow

a, u, alpha = sp.symbols("a u alpha", nonnegative=True)
h, u0, q, q0, q1, r, z = sp.symbols("h u0 q q0 q1 r z", real=True)
sigma, xi, A = rk.Vector("sigma"), rk.Patterns("xi", 10), rk.RandomMatrix("A", "antisymmetric", scale=a)
m, mu, nu, beta = rk.overlap("m", xi, sigma), xi.index("mu"), xi.index("nu"), 1 / T


def corrected(derived, printed, right, **options):
    with pytest.raises(Counterexample):
        identity(derived, printed, **options)
    assert identity(derived, right, examples=60, **options).examples >= 4


def gaussian(integrand):
    return sp.Integral(integrand * sp.exp(-(z**2) / 2), (z, -sp.oo, sp.oo)) / sp.sqrt(2 * sp.pi)


@functools.cache
def series():
    model, initial, _ = rk.models.transverse_force()
    return rk.hierarchy(model).short_time(3, initial)


def test_du_4_and_6_give_minus_the_gradient():
    hamiltonian = -N * rk.Sum(m[mu] ** 2 / 2 + u0 * m[mu] ** 4 / 4, mu)
    force = rk.Sum(xi[mu] * (m[mu] + u0 * m[mu] ** 3), mu)
    corrected(rk.grad(hamiltonian, sigma), force, -force)


def test_du_29_sums_over_the_argument_of_phi():
    norm, phi = sp.sqrt(sigma @ sigma), sp.Function("phi")
    derived = rk.hierarchy(rk.models.transverse_force(phi=phi).model).truncate(2).thermodynamic_limit().rate(norm)

    def rate(argument):
        overlaps = m[nu + 1] + (A @ xi[nu + 1]) @ sigma / N
        return -u * (norm**2 - N) * norm + N / norm * rk.Sum(overlaps * phi(argument), nu)

    corrected(derived, rate(m[mu - 1]), rate(m[nu]))


def test_du_39_holds_the_integral_of_g():
    first, second = ((A**level @ xi[0]) @ sigma / N for level in (1, 2))
    g, start = series()["g"], series()[second].subs(t, 0)
    derived, printed, right = (
        sp.expand(x).coeff(t, 2) for x in (series()[first], g * t * start, sp.integrate(g, t) * start)
    )
    corrected(derived, printed, right)


def test_du_11_a_weak_transverse_force_slows_the_next_pattern():
    gain = (series()[m[1]] - series()[m[1]].subs(a, 0)).coeff(t, 3)
    with pytest.raises(Counterexample):
        nonnegative(gain, where=a < 0.1)
    assert nonnegative(gain, where=a**2 > 1.5, examples=20).examples


def test_du_the_square_of_a_turns_a_pattern():
    image = -(A**2) @ xi[0]
    with pytest.raises(Counterexample):
        identity((image @ xi[0]) ** 2, (image @ image) * (xi[0] @ xi[0]))
    corrected(rk.average((image @ xi[0]) ** 2 / (image @ image) / (xi[0] @ xi[0]), planar=True) + a, 1 + a, a + 0.5)


def test_dfm_6_has_a_negative_noise_variance():
    with pytest.raises(Counterexample) as caught:
        nonnegative(2 * T / n)
    assert caught.value.example[n] < 0


def test_dfm_18_misses_terms_of_order_one():
    """Given the spins of n = 2 replicas, Zⁿ shifts each J_ij by β Σ_a s_i s_j/N. Tr J² is the mean of ‖Jη‖²."""
    replicas, eta, J = [rk.Spins("s1"), rk.Spins("s2")], rk.RandomVector("eta"), rk.RandomMatrix("J", "symmetric")
    image = J @ eta + beta / N * sum(s * (s @ eta) - eta for s in replicas)
    trace = sum((first @ second / N) ** 2 for first in replicas for second in replicas)
    corrected(rk.average(image @ image), N + beta**2 * trace, N - 1 + beta**2 * (trace - 2**2 / N))


def test_dfm_23_integrates_the_matrix_itself():
    """On the outer piece of n = 4 with a break at 2, x a(x) + ∫ₓ¹ a is 2 a₀ − a₁. The print has q in the integral."""
    overlaps = rk.ParisiMatrix(1, [q0, q1], [2], n=4)
    matrix = overlaps @ overlaps
    (outer, inner), explicit = matrix.values, matrix.as_explicit()
    mode = sp.Matrix([1, 1, -1, -1])
    corrected(explicit * mode, *((matrix.diagonal - 2 * outer + value) * mode for value in (q1, inner)))


def test_dfm_25_leaves_out_two_quartic_invariants():
    size, Q = sp.Symbol("epsilon"), rk.ParisiMatrix(0, [q0, q1], [sp.Symbol("x1")])
    expansion = rk.replicate(rk.models.sherrington_kirkpatrick()).landau(4)(size * Q).subs(h, 0)
    fourth, mixed, loop = (Q.invariant(x, per_replica=True) for x in ("ab,ab,ab,ab", "ab,ab,ac,ac", "ab,bc,cd,da"))
    derived = beta * sp.expand(expansion).coeff(size, 4)
    corrected(derived, -(beta**8) * fourth / 12, -(beta**8) * (fourth / 12 - mixed / 4 + loop / 8))


def test_dfm_34_has_the_power_n_minus_4():
    weight = sp.cosh(beta * (sp.sqrt(q) * z + h))
    forms = (1 - beta**2 * gaussian(weight**power) / gaussian(weight**n) for power in (n, n - 4))
    corrected(rk.replicate(rk.models.sherrington_kirkpatrick()).ansatz().replicon, *forms, where=[T > 0.7, q < 1])


def test_dfm_35_holds_both_eigenvalues():
    k = sp.Symbol("k", integer=True, positive=True)
    derived = rk.replicate(rk.models.sherrington_kirkpatrick()).ansatz().loop(k)
    corrected(derived, n * (1 - q) ** k, rk.ParisiMatrix(1, q).loop(k))


def test_dfm_41_has_the_prefactor_beta_n_and_the_self_coupling():
    s, patterns = rk.Spins("s"), rk.Patterns("xi", alpha * N, values=(-1, 1))
    index = patterns.index()
    squares, count = rk.Sum((patterns[index] @ s / N) ** 2, index), rk.Sum(1, index)
    # H of eq. 39: the sum over i ≠ j is the whole sum less that over i = j.
    diagonal = rk.Sum(patterns[index].map(lambda x: x**2) @ s.map(lambda x: x**2), index) / N
    exponent = beta * (N * squares - diagonal) / 2
    corrected(exponent + beta * count / 2, beta * n / 2 * squares, beta * N / 2 * squares)
    corrected(exponent, beta * N / 2 * squares, -beta * rk.models.hopfield().expr)


def test_dfm_48_takes_the_logarithm_of_the_average():
    overlap, C = sp.Symbol("m[0]", real=True), beta * (1 - q)
    weight = 2 * sp.cosh(beta * (overlap + sp.sqrt(alpha * r) * z))
    rest = overlap**2 / 2 + alpha * r * (C + n * beta * q) / 2
    rest += alpha * T / 2 * (sp.log(1 - C) + sp.log(1 - n * beta * q / (1 - C)) / n)
    printed, right = (rest - T / n * x for x in (gaussian(sp.log(weight)), sp.log(gaussian(weight**n))))
    derived, where = rk.replicate(rk.models.hopfield()).ansatz().free_energy, [T > 1, q > 0, q < 1, r > 0, n < 0]
    corrected(derived, printed + alpha / 2, right + alpha / 2, where=where)
    with pytest.raises(Counterexample):
        identity(derived, right, where=where)


def test_dfm_59_has_a_correction_of_order_t():
    ansatz = rk.replicate(rk.models.hopfield()).ansatz()
    (response,) = ansatz.responses.values()
    corrected(beta * response.subs(ansatz.hamiltonian.q, 1), 1 / abs(n), 1 / (abs(n) + T), where=n < 0)
