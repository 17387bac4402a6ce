"""What `kernels/words.py` means in Numba, where the library has not said so. This text follows the library's."""
# mypy: ignore-errors
# ruff: noqa: F821

import math

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from replicatk.codegen.printers.numba_functions import compiled
from replicatk.codegen.printers.numba_spans import Span, start_of

cos = math.cos
# The singles that fit where `load` gives WIDTH doubles.
SINGLES = ir.VectorType(ir.FloatType(), 2 * WIDTH)
HALF_WORD = ir.IntType(32)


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
def pending_row(typing, start, factor):
    """As the processor needs them. Converting two doubles in `add_far` would take a fifth of its time."""

    def emit(context, builder, signature, values):
        bits = builder.bitcast(builder.fptrunc(values[1], ir.FloatType()), HALF_WORD)
        pair = builder.insert_element(
            ir.VectorType(HALF_WORD, 2)(None), builder.trunc(values[0], HALF_WORD), HALF_WORD(0)
        )
        return builder.bitcast(builder.insert_element(pair, bits, HALF_WORD(1)), ir.DoubleType())

    return double(integer, double), emit


@intrinsic
def start_and_factor(typing, state, place):
    """Of the pending row at this place."""

    def emit(context, builder, signature, values):
        halves = builder.bitcast(start_of(builder, *values), HALF_WORD.as_pointer())
        factor = builder.bitcast(builder.gep(halves, [HALF_WORD(1)]), ir.FloatType().as_pointer())
        return context.make_tuple(builder, signature.return_type, [builder.load(halves), builder.load(factor)])

    return types.Tuple([types.int32, types.float32])(state, integer), emit


@intrinsic
def multiply_add_singles(typing, packed, factor, total):
    def emit(context, builder, signature, values):
        first, total = builder.bitcast(values[0], SINGLES), builder.bitcast(values[2], SINGLES)
        one = builder.insert_element(SINGLES(None), values[1], HALF_WORD(0))
        factors = builder.shuffle_vector(one, one, ir.VectorType(HALF_WORD, SINGLES.count)(None))
        product = builder.fmul(first, factors, flags=["contract"])
        return builder.bitcast(builder.fadd(product, total, flags=["contract"]), LANES)

    return lanes(lanes, types.float32, lanes), emit


@intrinsic
def as_doubles(typing, packed):
    """The first half of the singles, and the second."""

    def emit(context, builder, signature, values):
        singles, places = builder.bitcast(values[0], SINGLES), ir.VectorType(HALF_WORD, WIDTH)
        halves = [builder.shuffle_vector(singles, singles, places(list(range(k, k + WIDTH)))) for k in (0, WIDTH)]
        return context.make_tuple(builder, signature.return_type, [builder.fpext(half, LANES) for half in halves])

    return types.UniTuple(lanes, 2)(lanes), emit


@compiled(None, Vector, integer, lanes, double, inline=True)
def add_lanes(target, place, numbers, factor):
    store(target, place, multiply_add(numbers, spread(factor), load(target, place)))


@compiled(None, Vector, integer, lanes, double, inline=True)
def add_singles(target, place, packed, factor):
    first, second = as_doubles(packed)
    add_lanes(target, place, first, factor)
    add_lanes(target, place + WIDTH, second, factor)


@compiled(None, Vector, double, Vector, inline=True)
def add_near(fields, step, couplings):
    for j in range(0, SITE_BLOCK, WIDTH):
        add_lanes(fields, j, load(couplings, j), step)


@compiled(None, Matrix, double, Matrix, integer, integer)
def add_far(far, scale, states, pending, fields):
    """All chains pass one strip of columns while it is in the fastest cache."""
    for strip in range(2 * len(far[0]) // STRIP):
        columns = far.ravel()[strip * STRIP // 2 :]
        for chain in range(len(states)):
            state = states[chain]
            if state[pending] == 0:
                continue
            sum0 = sum1 = sum2 = sum3 = spread(0)
            for k in range(pending + 1, pending + 1 + int(state[pending])):
                start, factor = start_and_factor(state, k)
                sum0 = multiply_add_singles(load(columns, start), factor, sum0)
                sum1 = multiply_add_singles(load(columns, start + WIDTH), factor, sum1)
                sum2 = multiply_add_singles(load(columns, start + 2 * WIDTH), factor, sum2)
                sum3 = multiply_add_singles(load(columns, start + 3 * WIDTH), factor, sum3)
            not_unrolled()
            target = state[fields + strip * STRIP :]
            add_singles(target, 0, sum0, scale)
            add_singles(target, 2 * WIDTH, sum1, scale)
            add_singles(target, 4 * WIDTH, sum2, scale)
            add_singles(target, 6 * WIDTH, sum3, scale)
