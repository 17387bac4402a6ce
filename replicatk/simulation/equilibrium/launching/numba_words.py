"""What `kernels/words.py` means in Numba, where the library has not said so. This text follows the library's."""
# mypy: ignore-errors
# ruff: noqa: F821

import math

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from replicatk.codegen.printers.numba_functions import compiled
from replicatk.codegen.printers.numba_spans import Span, span_of, start_of

cos = math.cos
# The rows that may be pending, which is `SITE_BLOCK`, and as many columns. Their sums fill the registers.
TILE = 32
# If the chains together need so many rows, it pays to copy each tile of the matrix into the fastest cache.
MANY_ROWS = 4 * TILE


@intrinsic
def call_at(typing, address, arguments):
    """Call the C function at this address, which returns a double. Arrays are passed as pointers."""

    def emit(context, builder, signature, values):
        given = zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        passed = [start_of(builder, value) if isinstance(kind, Span) else value for kind, value in given]
        function = ir.FunctionType(ir.DoubleType(), [value.type for value in passed])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), passed)

    return types.float64(types.int64, arguments), emit


@intrinsic
def room_for_a_tile(typing):
    """It lasts until the caller returns."""

    def emit(context, builder, signature, values):
        start = cgutils.alloca_once(builder, ir.DoubleType(), TILE * TILE)
        start.align = 64
        return span_of(builder, start, [ir.IntType(64)(TILE * TILE)])

    return Vector(), emit


@compiled(None, Matrix, Matrix, integer, integer, integer)
def add_by_tiles(matrix, states, pending, fields, skipped):
    """All chains read one copy of a tile. In the matrix its rows lie far apart, and may compete for the same lines."""
    rank, tile = len(matrix[0]), room_for_a_tile()
    for column in range(0, rank - TILE + 1, TILE):
        if column == skipped:
            continue
        for row in range(min(TILE, rank - skipped)):
            for j in range(0, TILE, WIDTH):
                prefetch(matrix, (skipped + row) * rank + column + j + 2 * TILE)
                store(tile, row * TILE + j, load(matrix, (skipped + row) * rank + column + j))
        for chain in range(len(states)):
            state, at = states[chain], fields + column
            sum0, sum1 = load(state, at), load(state, at + WIDTH)
            sum2, sum3 = load(state, at + 2 * WIDTH), load(state, at + 3 * WIDTH)
            for k in range(pending + 1, pending + 1 + 2 * int(state[pending]), 2):
                start, factor = (int(state[k]) - skipped) * TILE, spread(state[k + 1])
                sum0 = multiply_add(load(tile, start), factor, sum0)
                sum1 = multiply_add(load(tile, start + WIDTH), factor, sum1)
                sum2 = multiply_add(load(tile, start + 2 * WIDTH), factor, sum2)
                sum3 = multiply_add(load(tile, start + 3 * WIDTH), factor, sum3)
            store(state, at, sum0)
            store(state, at + WIDTH, sum1)
            store(state, at + 2 * WIDTH, sum2)
            store(state, at + 3 * WIDTH, sum3)


@compiled(None, Matrix, Vector, Vector, integer, integer)
def add_by_rows(matrix, listed, fields, low, high):
    """To the fields of one chain from `low` up to `high`. Four rows share each load and store of those."""
    grouped = len(listed) - len(listed) % 8
    for k in range(0, grouped, 8):
        row0, row1 = matrix[int(listed[k])], matrix[int(listed[k + 2])]
        row2, row3 = matrix[int(listed[k + 4])], matrix[int(listed[k + 6])]
        factor0, factor1, factor2, factor3 = listed[k + 1], listed[k + 3], listed[k + 5], listed[k + 7]
        for j in range(low, high):
            fields[j] += factor0 * row0[j] + factor1 * row1[j] + factor2 * row2[j] + factor3 * row3[j]
    for k in range(grouped, len(listed), 2):
        row, factor = matrix[int(listed[k])], listed[k + 1]
        for j in range(low, high):
            fields[j] += factor * row[j]


@compiled(None, Matrix, Matrix, integer, integer, integer)
def add_rows(matrix, states, pending, fields, skipped):
    rank, done, needed = len(matrix[0]), 0, 0.0
    for chain in range(len(states)):
        needed += states[chain, pending]
    if needed >= MANY_ROWS:
        add_by_tiles(matrix, states, pending, fields, skipped)
        done = rank - rank % TILE
    if done == rank:
        return
    for chain in range(len(states)):
        state = states[chain]
        listed = state[pending + 1 : pending + 1 + 2 * int(state[pending])]
        add_by_rows(matrix, listed, state[fields:], done, skipped)
        add_by_rows(matrix, listed, state[fields:], max(done, skipped + TILE), rank)
