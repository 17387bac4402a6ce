"""The energy of one sample as a function of its real spins, with its gradient and its Hessian."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from replicatk.codegen.statics.on_arrays import Arrays, evaluate
from replicatk.runtime.memory import require_memory
from replicatk.semantics.parameters import Values, site_count
from replicatk.semantics.tensors import Contracted
from replicatk.simulation.minimum.corners import ROUNDING, WIDTH, Corner, Cornered
from replicatk.simulation.minimum.graph import EnergyGraph, Map, MatrixProduct, Slot, TensorContraction, Total
from replicatk.simulation.minimum.program import DescentProgram

BySlot = dict[Slot, np.ndarray]


class SampleArrays:
    """The numbers that a graph needs in one sample. The variables lie one after another in a single array."""

    def __init__(self, graph: EnergyGraph, arrays: Arrays, values: Values) -> None:
        self.graph, self.arrays = graph, arrays
        self.fixed = {slot: evaluate(x.expr, arrays, values, x.indices) for slot, x in graph.fixed.items()}
        sizes = [site_count(state.size, values) for state in graph.variables]
        ends = list(itertools.accumulate(sizes, initial=0))
        self.ranges = dict(zip(graph.variables.values(), map(slice, ends, ends[1:]), strict=True))
        self.size = ends[-1]
        self._single: BySlot = {}
        self._tensors: dict[Slot, Contracted] = {}

    def matrix(self, product: MatrixProduct, is_rough: bool = False) -> np.ndarray:
        """A rough one is in single precision, which halves the time of a product."""
        key = product.matrix
        matrix = self.fixed[key] if key in self.fixed else self.arrays[key]
        if is_rough:
            if key not in self._single:
                self._single[key] = matrix.astype(np.float32)
            matrix = self._single[key]
        return matrix.T if product.is_transposed else matrix

    def applied(self, node: MatrixProduct | Total | TensorContraction, operand: np.ndarray) -> np.ndarray:
        if isinstance(node, MatrixProduct):
            matrix = self.matrix(node)
            return matrix @ operand if operand.any() else np.zeros(len(matrix))
        return operand.sum(keepdims=True) if isinstance(node, Total) else self.tensor_derivative(node, operand, 0)

    def tensor_derivative(self, node: TensorContraction, spins: np.ndarray, order: int) -> np.ndarray:
        """K(s) for the order 0, its gradient for 1, and its Hessian for 2."""
        if node.tensor not in self._tensors:
            self._tensors[node.tensor] = Contracted(self.arrays[node.tensor], len(spins), node.tensor.order)
        return self._tensors[node.tensor].derivative(spins, order)


@dataclass
class Pull:
    """A corner in the augmented Lagrangian: max_y [y·(z − b) − (y − multiplier)²/(2 stiffness)], which is smooth."""

    cornered: Cornered
    corner: Corner
    multiplier: np.ndarray
    stiffness: float

    @property
    def z(self) -> Slot:
        return self.cornered.term.z

    def force(self, z: np.ndarray) -> np.ndarray:
        """The y of that maximum, which is the slope by z."""
        return np.clip(self.multiplier + self.stiffness * (z - self.corner.place), self.corner.low, self.corner.high)

    def holds(self, force: np.ndarray) -> np.ndarray:
        """Where z is held on the corner."""
        return (self.corner.low < force) & (force < self.corner.high)


class SmoothEnergy:
    """The smooth part of the energy, and the `pulls` that stand for its corners."""

    def __init__(self, program: DescentProgram, sample: SampleArrays) -> None:
        self.program, self.sample = program, sample
        self.width = 1.0
        self.pulls: list[Pull] = []
        values = self.forward(np.zeros(sample.size)) if program.cornered else {}
        self.cornered = [Cornered.of(term, sample.fixed, len(values[term.z])) for term in program.cornered]

    def forward(self, x: np.ndarray) -> BySlot:
        """The values of all slots."""
        sample = self.sample
        values = {
            **sample.fixed,
            WIDTH: np.array(self.width),
            **{slot: x[part] for slot, part in sample.ranges.items()},
        }
        for slot, node in sample.graph.operations.items():
            if isinstance(node, Map):
                values[slot] = self.program.maps[slot].value(values)
            else:
                values[slot] = sample.applied(node, values[node.operand])
        return values

    def at(self, x: np.ndarray) -> "EnergyAtPoint":
        return EnergyAtPoint(self, x)


class HessianBlock(NamedTuple):
    """The part J_firstᵀ·weights·J_second of the Hessian, with its transpose if the two slots differ.

    J is the Jacobian of a slot. The weights are a diagonal, or a whole matrix.
    """

    first: Slot
    second: Slot
    weights: np.ndarray


class EnergyAtPoint:
    """The energy at one x. Derivatives are computed when they are first asked for."""

    def __init__(self, energy: SmoothEnergy, x: np.ndarray) -> None:
        self.energy, self.x, self.sample = energy, x, energy.sample
        self.values = values = energy.forward(x)
        self._pieces = [cornered.on_piece(values) for cornered in energy.cornered]
        self.forces = [pull.force(values[pull.z]) for pull in energy.pulls]
        self._entries = [formula.value(values) for formula in energy.program.smooth]
        parts = list(self._entries)
        for cornered, (probed, kinks, _) in zip(energy.cornered, self._pieces, strict=True):
            parts += [cornered.term.pieces.value(probed) + np.zeros(len(kinks)), -kinks]
        # Without the corners, and with each at its exact height.
        self.smooth_value = float(sum(part.sum() for part in parts))
        self.exact_value = self.smooth_value + float(sum(kinks.sum() for _, kinks, _ in self._pieces))
        pulled = [
            y * (values[pull.z] - pull.corner.place) - (y - pull.multiplier) ** 2 / (2 * pull.stiffness)
            for pull, y in zip(energy.pulls, self.forces, strict=True)
        ]
        self.value = self.smooth_value + float(sum(part.sum() for part in pulled))
        self._parts = parts + pulled

    @functools.cached_property
    def rounding(self) -> float:
        """A generous bound on the error of `value`."""
        return ROUNDING * float(sum(abs(part).sum() for part in self._parts))

    @functools.cached_property
    def _slopes(self) -> dict[Slot, BySlot]:
        """Of each map and tensor, by its moving operands."""
        maps = self.energy.program.maps.items()
        slopes = {slot: {x: slope(self.values) for x, slope in formula.slopes.items()} for slot, formula in maps}
        for slot, node in self.sample.graph.operations.items():
            if isinstance(node, TensorContraction):
                slopes[slot] = {node.operand: self.sample.tensor_derivative(node, self.values[node.operand], 1)}
        return slopes

    def _add(self, totals: BySlot, slot: Slot, change: np.ndarray) -> None:
        """A scalar that met a whole array collects from all of its entries."""
        if len(self.values[slot]) != len(change):
            change = change.sum(keepdims=True)
        totals[slot] = totals[slot] + change if slot in totals else change

    def _backward(self, totals: BySlot, is_rough: bool = False) -> np.ndarray:
        """The chain rule, from derivatives by any slots to the derivative by x. It completes `totals`."""
        for slot, node in reversed(self.sample.graph.operations.items()):
            if slot not in totals:
                continue
            if isinstance(node, MatrixProduct):
                self._add(totals, node.operand, _times(self.sample.matrix(node, is_rough).T, totals[slot]))
            elif isinstance(node, Total):
                self._add(totals, node.operand, np.full(len(self.values[node.operand]), totals[slot][0]))
            else:
                for operand, slope in self._slopes[slot].items():
                    self._add(totals, operand, slope * totals[slot])
        result = np.zeros(len(self.x))
        for slot, part in self.sample.ranges.items():
            result[part] = totals.get(slot, 0)
        return result

    @functools.cached_property
    def _derivatives(self) -> tuple[np.ndarray, BySlot]:
        totals: BySlot = {}
        for formula, entries in zip(self.energy.program.smooth, self._entries, strict=True):
            for slot, slope in formula.slopes.items():
                self._add(totals, slot, _spread(slope(self.values), entries))
        for cornered, (probed, _, of_kinks) in zip(self.energy.cornered, self._pieces, strict=True):
            for slot, slope in cornered.term.pieces.slopes.items():
                self._add(totals, slot, slope(probed) - of_kinks)
        for pull, force in zip(self.energy.pulls, self.forces, strict=True):
            self._add(totals, pull.z, force)
        return self._backward(totals), totals

    @property
    def gradient(self) -> np.ndarray:
        return self._derivatives[0]

    @functools.cached_property
    def blocks(self) -> list[HessianBlock]:
        """The Hessian, as a sum. An infinite curvature, as of |x|^(3/2) at 0, is left to the line search."""
        merged: dict[tuple[Slot, Slot, tuple[int, ...]], np.ndarray] = {}
        for first, second, weights in self._curvatures():
            key = first, second, weights.shape
            merged[key] = merged.get(key, 0) + np.where(np.isfinite(weights), weights, 0)
        return [HessianBlock(first, second, weights) for (first, second, _), weights in merged.items() if weights.any()]

    def _curvatures(self) -> Iterator[HessianBlock]:
        program, totals = self.energy.program, self._derivatives[1]
        for formula, entries in zip(program.smooth, self._entries, strict=True):
            for pair, curvature in formula.curvatures.items():
                yield HessianBlock(*pair, _spread(curvature(self.values), entries))
        for cornered, (probed, kinks, _) in zip(self.energy.cornered, self._pieces, strict=True):
            for pair, curvature in cornered.term.pieces.curvatures.items():
                yield HessianBlock(*pair, _spread(curvature(probed), kinks))
        for pull, force in zip(self.energy.pulls, self.forces, strict=True):
            yield HessianBlock(pull.z, pull.z, pull.stiffness * pull.holds(force))
        for slot, node in self.sample.graph.operations.items():
            if isinstance(node, Map) and slot in totals:
                for pair, curvature in program.maps[slot].curvatures.items():
                    yield HessianBlock(*pair, totals[slot] * curvature(self.values))
            elif isinstance(node, TensorContraction) and slot in totals:
                hessian = self.sample.tensor_derivative(node, self.values[node.operand], 2)
                yield HessianBlock(node.operand, node.operand, totals[slot] * hessian)

    def changes(self, direction: np.ndarray, is_rough: bool = False) -> BySlot:
        """How fast each moving slot changes as x moves in this direction."""
        found = {slot: direction[part] for slot, part in self.sample.ranges.items()}
        for slot, node in self.sample.graph.operations.items():
            if isinstance(node, MatrixProduct):
                found[slot] = _times(self.sample.matrix(node, is_rough), found[node.operand])
            elif isinstance(node, Total):
                found[slot] = found[node.operand].sum(keepdims=True)
            else:
                change = sum((slope * found[x] for x, slope in self._slopes[slot].items()), np.zeros(1))
                found[slot] = (
                    change.sum(keepdims=True)
                    if isinstance(node, TensorContraction)
                    else _spread(change, self.values[slot])
                )
        return found

    def hessian_times(self, direction: np.ndarray) -> np.ndarray:
        """To single precision, which is enough to find a step."""
        changes = self.changes(direction, is_rough=True)
        totals: BySlot = {}
        for first, second, weights in self.blocks:
            self._add(totals, first, weights * changes[second] if weights.ndim == 1 else weights @ changes[second])
            if first != second:
                self._add(totals, second, weights * changes[first])
        return self._backward(totals, is_rough=True)

    def jacobian(self, slot: Slot) -> BySlot:
        """By each variable: a diagonal, or a matrix with a row for each entry of the slot."""
        if slot in self.sample.ranges:
            return {slot: np.ones(len(self.values[slot]))}
        node = self.sample.graph.operations[slot]
        if isinstance(node, MatrixProduct):
            matrix = self.sample.matrix(node)
            if node.operand in self.sample.ranges:
                return {node.operand: matrix}
            return {x: matrix * j if j.ndim == 1 else matrix @ j for x, j in self.jacobian(node.operand).items()}
        if isinstance(node, Total):
            return {x: _summed(j) for x, j in self.jacobian(node.operand).items()}
        found: BySlot = {}
        for operand, slope in self._slopes[slot].items():
            slope = _spread(slope, self.values[operand if isinstance(node, TensorContraction) else slot])
            for x, j in self.jacobian(operand).items():
                part = _scaled(slope, j)
                found[x] = _sum(found[x], part) if x in found else part
        return {x: _summed(j) for x, j in found.items()} if isinstance(node, TensorContraction) else found

    def hessian(self) -> np.ndarray:
        """The whole matrix, in double precision."""
        size, ranges = len(self.x), self.sample.ranges
        require_memory(3 * size**2, f"the Hessian of {size:,} badly conditioned spins", "Use a smaller N.")
        hessian, jacobian = np.zeros((size, size)), functools.cache(self.jacobian)
        for first, second, weights in self.blocks:
            for (x, left), (y, right) in itertools.product(jacobian(first).items(), jacobian(second).items()):
                part = _sandwich(left, weights, right)
                _add_to(hessian[ranges[x], ranges[y]], part)
                if first != second:
                    _add_to(hessian[ranges[y], ranges[x]], part.T)
        return hessian


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return (matrix @ vector.astype(matrix.dtype, copy=False)).astype(float, copy=False)


def _spread(array: np.ndarray, like: np.ndarray) -> np.ndarray:
    return array if array.shape == like.shape else np.full(like.shape, array)


def _whole(jacobian: np.ndarray) -> np.ndarray:
    return np.diag(jacobian) if jacobian.ndim == 1 else jacobian


def _summed(jacobian: np.ndarray) -> np.ndarray:
    return jacobian[None] if jacobian.ndim == 1 else jacobian.sum(axis=0, keepdims=True)


def _scaled(factors: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    return factors * jacobian if jacobian.ndim == 1 else factors[:, None] * jacobian


def _sum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first + second if first.ndim == second.ndim else _whole(first) + _whole(second)


def _add_to(target: np.ndarray, part: np.ndarray) -> None:
    if part.ndim == 1:
        target[np.diag_indices(len(part))] += part
    else:
        target += part


def _sandwich(left: np.ndarray, weights: np.ndarray, right: np.ndarray) -> np.ndarray:
    """leftᵀ·weights·right. The Jacobian of a scalar has one row, which stands for all."""
    if weights.ndim == 2:
        return _whole(left).T @ weights @ _whole(right)
    if left.ndim == 1:
        return _scaled(left * weights, right)
    if right.ndim == 1:
        return _scaled(right * weights, left).T
    if len(left) == 1 or len(right) == 1:
        left, right = (np.broadcast_to(j, (len(weights), j.shape[1])) for j in (left, right))
    is_square = left is right and weights.min() >= 0
    if not weights.all():
        rows = np.flatnonzero(weights)
        left = left[rows]
        if not is_square:
            right = right[rows]
        weights = weights[rows]
    # BLAS takes half the time for a matrix times its own transpose.
    if is_square and (weights == 1).all():
        return left.T @ left
    if is_square:
        root = _scaled(np.sqrt(weights), left)
        return root.T @ root
    return left.T @ _scaled(weights, right)
