import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import replicatk as rk
from replicatk.verify.strategies.random_dynamics import Ingredients

f = sp.Function("f")
worlds = pytest.mark.parametrize(
    "w", [Ingredients(1), Ingredients(2), Ingredients(5), Ingredients(3, symbolic=True)], ids=["1", "2", "5", "p"]
)


@worlds
def test_shifted_and_renamed_sums_cancel(w):
    assert rk.Sum(w.m[w.nu + 1], w.nu) - rk.Sum(w.m[w.nu], w.nu) == 0
    assert rk.Sum(w.m[w.mu + 1] * f(w.m[w.mu]), w.mu) == rk.Sum(w.m[w.nu] * f(w.m[w.nu - 1]), w.nu)


@worlds
def test_the_order_of_summation_does_not_matter(w):
    body = w.m[w.mu] ** 2 * f(w.xi[w.mu] @ w.A @ w.xi[w.nu + 1]) * w.m[w.nu]
    assert rk.Sum(rk.Sum(body, w.mu), w.nu) == rk.Sum(rk.Sum(body, w.nu), w.mu) == rk.Sum(body, w.mu, w.nu)


@worlds
@pytest.mark.parametrize("delta", [sp.KroneckerDelta, rk.delta])
def test_a_delta_wraps_around_the_cycle(w, delta):
    assert rk.Sum(delta(w.mu, w.nu + 1) * f(w.nu), w.nu).subs(w.mu, 0) == f(w.xi.count - 1)
    assert rk.Sum(delta(w.mu, w.nu + 1) * w.m[w.nu], w.nu).subs(w.mu, 0) == w.m[-1]


@worlds
def test_substitution_does_not_capture_the_index(w):
    c = sp.Symbol("c")
    total = rk.Sum(sp.tanh(c * w.m[w.mu]), w.mu)
    assert total.subs(c, w.m[w.mu]) == rk.Sum(sp.tanh(w.m[w.mu] * w.m[w.nu]), w.nu)
    assert total.subs(w.mu, 0) == total
    inner = rk.Sum(w.m[w.mu] ** 2, w.mu)
    nested = rk.Sum(sp.sin(rk.Sum(sp.cos(c * w.m[w.mu] + w.m[w.nu]), w.nu)), w.mu)
    assert w.value(nested.subs(c, inner)) == pytest.approx(w.value(nested, c=w.value(inner)))


def test_cse_lifts_nothing_out_of_a_sum():
    w = Ingredients(4)
    repeated = sp.tanh(w.m[w.mu] + 1)
    total = rk.Sum(repeated**2 * sp.exp(repeated), w.mu) + rk.Sum(sp.sin(repeated), w.mu)
    replacements, (reduced,) = sp.cse(total)
    assert w.value(reduced.subs(replacements[::-1])) == pytest.approx(w.value(total))


@given(st.integers(1, 5), st.booleans(), st.lists(st.integers(-6, 6), min_size=4, max_size=4))
def test_canonical_form_keeps_the_value(count, symbolic, shifts):
    w, (i, j, k, shift) = Ingredients(count, symbolic=symbolic), shifts

    def body(mu, nu, delta):
        return (w.m[mu + i] + mu) * (w.xi[mu + j] @ w.A @ w.xi[nu]) * (sp.sin(w.m[nu + k]) + delta)

    pairs = [(mu, nu) for mu in range(count) for nu in range(count)]
    by_hand = sum(w.value(body(mu, nu, int((mu - nu - shift) % count == 0))) for mu, nu in pairs)
    total = rk.Sum(body(w.mu, w.nu, rk.delta(w.mu, w.nu + shift)), w.mu, w.nu)
    assert w.value(total) == pytest.approx(by_hand, abs=1e-10)


@worlds
def test_a_sum_in_a_mapped_function_captures_no_index_of_the_vector(w):
    assert w.xi[w.mu].map(lambda x: rk.Sum(x * w.m[w.mu], w.mu)) == w.xi[w.mu] * rk.Sum(w.m[w.nu], w.nu)
