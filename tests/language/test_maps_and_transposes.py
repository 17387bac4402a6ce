"""Functions of several vectors, matrices of any symmetry and gradients of tensors, as expressions."""

import pickle

import pytest
import sympy as sp

import replicatk as rk

eta = sp.Symbol("eta", real=True)
x, y, u = rk.Vector("x"), rk.Vector("y"), rk.RandomVector("u")
J, A, K = rk.RandomMatrix("J", symmetry=eta), rk.RandomMatrix("A", "antisymmetric"), rk.RandomTensor("K", 3)


def test_a_map_of_several_vectors_is_linear_where_its_function_is():
    assert x.map(lambda a, b, c: a + 2 * b - c, J @ y, u) == x + 2 * (J @ y) - u
    assert x.map(sp.Mul, y).sum() == x @ y
    assert rk.grad(x.map(lambda a, b: sp.sin(a) * b, J @ x).sum(), x) == x.map(
        lambda a, b: sp.cos(a) * b, J @ x
    ) + J.T @ x.map(sp.sin)


def test_a_sum_in_the_function_captures_no_index_of_the_second_vector():
    xi = rk.Patterns("xi", 3)
    mu, m = xi.index("mu"), rk.overlap("m", xi, x)
    assert x.map(lambda a, b: rk.Sum(b * m[mu], mu), xi[mu]) == xi[mu] * rk.Sum(m[mu], mu)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: x.map(sp.tanh, y), "one argument for each vector"),
        (lambda: x.map(lambda a, b: a * b), "one argument for each vector"),
        (lambda: x.map(sp.Mul, 2), "must be a vector"),
        (lambda: x.map(lambda a, b: y.map(lambda c: b * c).sum(), u), "enclosing `map`"),
        (lambda: x * y, "site by site"),
        *((lambda bad=bad: rk.RandomMatrix("J", bad), "from -1 to 1") for bad in (1.5, "none", None, True, sp.I, rk.t)),
        (lambda: rk.RandomMatrix("J", float("nan")), "from -1 to 1"),
        (lambda: rk.grad(rk.grad(K(x), x) @ u, x), "Hessian"),
    ],
)
def test_what_is_ill_formed_is_refused(write, words):
    with pytest.raises(rk.ReplicatkError, match=words):
        write()


def test_the_ends_of_the_range_are_the_named_kinds():
    assert rk.RandomMatrix("A", -1.0) == A
    assert rk.RandomMatrix("S", 1) == rk.RandomMatrix("S", "symmetric")


def test_transposes():
    assert J.T != J and J.T.T == J and (J @ A @ J).T == -J.T @ A @ J.T
    assert x @ J @ y == y @ J.T @ x != y @ J @ x
    assert x @ (J - J.T) @ x == 0 and x @ J @ A @ J.T @ x == 0
    assert rk.grad(x @ J @ x, x) == (J + J.T) @ x
    assert (J.T @ J).is_positive_semidefinite and (J @ J).is_positive_semidefinite is None


def test_verify_tells_a_matrix_from_its_transpose():
    for claim in (lambda: rk.verify.identity(x @ J @ y, y @ J @ x), lambda: rk.verify.positive_semidefinite(J @ J)):
        with pytest.raises(rk.verify.Counterexample):
            claim()


def test_verify_evaluates_the_gradient_of_a_tensor():
    rk.verify.identity(x @ rk.grad(K(x), x), 3 * K(x))
    with pytest.raises(rk.verify.Counterexample):
        rk.verify.identity(x @ rk.grad(K(x), x), 2 * K(x))


def test_printing_and_pickling():
    vector = J.T**2 @ rk.grad(K(x), x)
    assert eval(str(vector), {"J": J, "K": K, "x": x, "grad": rk.grad}) == vector
    assert r"\top" in sp.latex(vector) and r"\nabla" in sp.latex(vector)
    assert pickle.loads(pickle.dumps(vector)) == vector


S = rk.RandomMatrix("S", "symmetric")
linear, plain = rk.Dynamics({x: J @ x}), rk.Dynamics({x: S @ x})
run = {"t": [1], "eta": 0.5}


@pytest.mark.parametrize(
    "derive",
    [
        lambda: rk.average(u @ J @ J @ u),
        lambda: rk.average(u @ J @ J.T @ u / rk.N, planar=True),
        lambda: rk.hierarchy(linear),
        lambda: rk.evolve(linear, initial={x: [1, 2]}, disorder={J: [[0, 1], [2, 0]]}, t=[1]),
        lambda: rk.evolve(rk.hierarchy(plain).truncate(3), initial={x: J.T @ u}, **run),
        lambda: rk.hierarchy(plain).lanczos(4, {x: J @ u}),
        lambda: rk.hierarchy(plain).short_time(2, {x: J @ u})[x @ x / rk.N],
    ],
)
def test_the_theory_of_overlaps_refuses_a_matrix_without_a_sign(derive):
    with pytest.raises(rk.UnsupportedModel, match="symmetric"):
        derive()


def test_the_theory_of_overlaps_refuses_a_tensor():
    glass = rk.Dynamics({x: -rk.grad(K(x), x)})
    for derive in (
        lambda: rk.hierarchy(glass),
        lambda: rk.evolve(rk.hierarchy(plain).truncate(1), t=[1], initial={x: u}, observe={"e": K(x) / rk.N}),
    ):
        with pytest.raises(rk.UnsupportedModel, match=r"tensor `K`.*rk\.simulate"):
            derive()
