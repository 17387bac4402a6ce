"""Expressions evaluated on explicit arrays, one index value at a time. It shares nothing with the generated code."""

import itertools

import numpy as np
import sympy as sp

import replicatk as rk
from replicatk.language.indices import CyclicDelta, Position
from replicatk.language.nodes import Component, Member, Pairing, Sitewise
from replicatk.language.sums import PatternSum

_FUNCTIONS = {sp.tanh: np.tanh, sp.sin: np.sin, sp.cos: np.cos, sp.exp: np.exp, sp.log: np.log, sp.sign: np.sign}


def value(expr, arrays, **symbols):
    """`arrays` and `symbols` go by name. N is the length of the arrays."""
    size = np.shape(next(iter(arrays.values())))[-1]
    result = _value(getattr(expr, "component", expr), arrays, {"N": size, **symbols})
    return result * np.ones(size) if hasattr(expr, "component") else float(result)


def _value(expr, arrays, symbols):
    def of(node):
        return _value(node, arrays, symbols)

    def applied(word, base):
        if isinstance(base, Sitewise):
            vector = of(base.expr) * np.ones(symbols["N"])
        else:
            vector = arrays[base.family.name][int(of(base.position))] if isinstance(base, Member) else arrays[base.name]
        for matrix, power in reversed(word.args):
            vector = np.linalg.matrix_power(arrays[matrix.name], int(of(power))) @ vector
        return vector

    if expr.is_number:
        return float(expr)
    if expr.is_Symbol:
        return symbols[expr] if expr in symbols else symbols[expr.name]
    if isinstance(expr, Component):
        return applied(expr.word, expr.base)
    if isinstance(expr, Pairing):
        return applied(expr.word, expr.left) @ applied(sp.Tuple(), expr.right) / of(expr.norm)
    if isinstance(expr, PatternSum):
        ranges = [range(int(of(index.period))) for index in expr.indices]
        choices = (dict(zip(expr.indices, at, strict=True)) for at in itertools.product(*ranges))
        return sum(_value(expr.body, arrays, symbols | choice) for choice in choices)
    if isinstance(expr, Position | CyclicDelta):
        remainder = of(expr.args[0]) % of(expr.period)
        return remainder if isinstance(expr, Position) else float(remainder == 0)
    arguments = [of(argument) for argument in expr.args]
    if expr.is_Add:
        return sum(arguments)
    if expr.is_Mul:
        return np.prod(np.broadcast_arrays(*arguments), axis=0)
    return arguments[0] ** arguments[1] if expr.is_Pow else _FUNCTIONS[expr.func](*arguments)


def random_matrix(rng, size, sign):
    upper = np.triu(rng.standard_normal((size, size)), 1) / np.sqrt(size)
    return upper + sign * upper.T


class World:
    """One of everything, under the names that the tests use, with small arrays to match."""

    def __init__(self, count=3, size=5, seed=0, symbolic=False):
        rng = np.random.default_rng(seed)
        self.count, self.size = count, size
        self.sigma, self.eta = rk.Vector("sigma"), rk.RandomVector("eta")
        self.xi = rk.Patterns("xi", sp.Symbol("p") if symbolic else count)
        self.A, self.B = (rk.RandomMatrix(name, "antisymmetric") for name in "AB")
        self.J = rk.RandomMatrix("J", "symmetric")
        self.m, self.mu, self.nu = rk.overlap("m", self.xi, self.sigma), self.xi.index("mu"), self.xi.index("nu")
        self.arrays = {name: rng.standard_normal(size) for name in ("sigma", "eta")}
        self.arrays["xi"] = rng.standard_normal((count, size))
        self.arrays |= {name: random_matrix(rng, size, sign) for name, sign in (("A", -1), ("B", -1), ("J", 1))}

    def value(self, expr, **symbols):
        return value(expr, self.arrays, p=self.count, **symbols)

    def disorder(self, model):
        names = {symbol.name for expr in model.written for symbol in expr.free_symbols}
        return {name: array for name, array in self.arrays.items() if name in names and name != "sigma"}
