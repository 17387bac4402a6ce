"""The routines that all Numba programs share, as source. They are compiled once, whatever the model.

Numba's own vectoriser handles one row at a time well, but the products here pay only if several rows share each load.
So they are written on explicit groups of `WIDTH` numbers, which LLVM maps to whatever registers the processor has.
"""

import functools
import hashlib
import re
from importlib.resources import files

from replicatk.codegen.printers import glauber, routines, tables, tensors
from replicatk.codegen.printers.routines import for_each
from replicatk.codegen.printers.source import joined
from replicatk.codegen.scalars import VECTORISED

_HEADER = '''\
real = np.{dtype}
scalar = numba.{dtype}
Vector, Matrix, Cube = (Span(scalar, rank) for rank in (1, 2, 3))
Doubles, Integers = Span(numba.float64, 1), Span(numba.int64, 1)
double, integer = numba.float64, numba.int64


@intrinsic
def number_in(typing, word):
    """The double whose bits these are, in the program's precision."""

    def emit(context, builder, signature, values):
        return context.cast(builder, builder.bitcast(values[0], ir.DoubleType()), double, scalar)

    return scalar(integer), emit'''

_LANES = '''\
WIDTH = 8
LANES = ir.VectorType(ir.DoubleType() if real is np.float64 else ir.FloatType(), WIDTH)


class Lanes(numba.types.Type):
    """WIDTH neighbouring numbers in a register."""


lanes = Lanes("lanes")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, LANES))


def address(context, builder, signature, values):
    return builder.bitcast(builder.gep(start_of(builder, values[0]), [values[1]]), LANES.as_pointer())


def shuffled(builder, value, order):
    return builder.shuffle_vector(value, value, ir.VectorType(ir.IntType(32), WIDTH)(order))


@intrinsic
def load(typing, array, offset):
    """From an array, as if it were flat."""
    return lanes(array, numba.intp), lambda *call: call[1].load(address(*call), align=1)


@intrinsic
def store(typing, array, offset, value):
    def emit(context, builder, signature, values):
        builder.store(values[2], address(context, builder, signature, values), align=1)

    return numba.void(array, numba.intp, lanes), emit


@intrinsic
def prefetch(typing, array, offset):
    """Start to bring an element into the cache."""

    def emit(context, builder, signature, values):
        pointer, word = builder.bitcast(address(context, builder, signature, values), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, word(0), word(3), word(1)])  # to read, into all levels, as data

    return numba.void(array, numba.intp), emit


@intrinsic
def spread(typing, number):
    def emit(context, builder, signature, values):
        return shuffled(builder, builder.insert_element(LANES(None), values[0], ir.IntType(32)(0)), [0] * WIDTH)

    return lanes(scalar), emit


@intrinsic
def multiply_add(typing, first, second, total):
    def emit(context, builder, signature, values):
        return builder.fadd(builder.fmul(*values[:2], flags=["contract"]), values[2], flags=["contract"])

    return lanes(lanes, lanes, lanes), emit


@intrinsic
def without_first(typing, value, count):
    """With 0 in the first `count` lanes."""

    def emit(context, builder, signature, values):
        places = ir.VectorType(values[1].type, WIDTH)
        counts = shuffled(builder, builder.insert_element(places(None), values[1], ir.IntType(32)(0)), [0] * WIDTH)
        return builder.select(builder.icmp_signed("<", places(list(range(WIDTH))), counts), LANES(None), values[0])

    return lanes(lanes, numba.intp), emit


@intrinsic
def added(typing, value):
    def emit(context, builder, signature, values):
        total = values[0]
        for half in (4, 2, 1):
            total = builder.fadd(total, shuffled(builder, total, [k ^ half for k in range(WIDTH)]))
        return builder.extract_element(total, ir.IntType(32)(0))

    return scalar(lanes), emit


@intrinsic
def not_unrolled(typing):
    """A hint for the loop that has just ended. LLVM would compile up to five forms of it, and gain nothing."""

    def emit(context, builder, signature, values):
        module, seen, latch = builder.module, set(), None
        for block in builder.function.blocks:
            seen.add(block)
            if isinstance(block.terminator, ir.Branch) and block.terminator.operands[0] in seen:
                latch = block.terminator
        loop = module.add_metadata([str(len(module.metadata))])  # a node of its own, which has to name itself
        loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.disable"]))
        latch.set_metadata("llvm.loop", loop)

    return numba.void(), emit


@intrinsic
def on_stack(typing, kind):
    """The address of 512 numbers, which last until the caller returns."""

    def emit(context, builder, signature, values):
        return cgutils.alloca_once(builder, context.get_data_type(kind.instance_type), 512)

    return numba.types.CPointer(kind.instance_type)(kind), emit'''


_WRAPPED = '''\
@compiled(integer, integer, integer, inline=True)
def wrapped(index, count):
    """index % count, mostly without the division."""
    return index if 0 <= index < count else index % count'''

_LINKED = '''\
@compiled(None, Matrix, Span(integer, 2), Vector, Vector)
def linked(weights, targets, x, out):
    """out = M x, for a matrix with two entries to a row."""
    for i in range(x.size):
        out[i] = weights[0, i] * x[targets[0, i]] + weights[1, i] * x[targets[1, i]]'''

# Rows beyond the last repeat it, so one loop serves any count.
_PROJECTIONS = f'''\
@compiled(None, Matrix, Vector, scalar, Vector)
def projections(rows, x, divisor, out):
    """out = rows · x / divisor, five rows at a time."""
    size, last, whole = x.size, out.size - 1, x.size - x.size % WIDTH
    for first in range(0, out.size, 5):
        {for_each(5, "k# = min(first + #, last)")}
        {for_each(5, "sum# = spread(0)")}
        for i in range(0, whole, WIDTH):
            part = load(x, i)
            {for_each(5, "sum# = multiply_add(load(rows, k# * size + i), part, sum#)")}
        {for_each(5, "total# = added(sum#)")}
        for i in range(whole, size):
            {for_each(5, "total# += rows[k#, i] * x[i]")}
        {for_each(5, "out[k#] = total# / divisor")}'''

_COMBINATION = f'''\
@compiled(None, Matrix, Vector, Vector)
def combination(rows, weights, out):
    """out = weights · rows. Twelve rows at a time are streamed, while the sums over them stay in registers."""
    size, wide, whole = out.size, out.size - out.size % (4 * WIDTH), out.size - out.size % WIDTH
    for first in range(0, weights.size, 12):
        beyond = min(first + 12, weights.size)
        for i in range(0, wide, 4 * WIDTH):
            {for_each(4, "sum# = load(out, i + # * WIDTH) if first else spread(0)")}
            for k in range(first, beyond):
                weight, start = spread(weights[k]), k * size + i
                {for_each(4, "sum# = multiply_add(load(rows, start + # * WIDTH), weight, sum#)")}
            {for_each(4, "store(out, i + # * WIDTH, sum#)")}
        for i in range(wide, whole, WIDTH):
            sum0 = load(out, i) if first else spread(0)
            for k in range(first, beyond):
                sum0 = multiply_add(load(rows, k * size + i), spread(weights[k]), sum0)
            store(out, i, sum0)
        for i in range(whole, size):
            total = out[i] if first else real(0)
            for k in range(first, beyond):
                total += rows[k, i] * weights[k]
            out[i] = total'''

# In a square matrix, whose rows are long and many, this order of the loops is faster than that of `combination`.
_TRANSPOSED = f'''\
@compiled(None, Matrix, Vector, Vector)
def transposed(matrix, x, out):
    """out = Mᵀ x, five rows at a time."""
    size, whole = x.size, x.size - x.size % WIDTH
    grouped = size - size % 5 if whole else 0
    for j in range(size):
        out[j] = 0
    for first in range(0, grouped, 5):
        {for_each(5, "row# = (first + #) * size")}
        {for_each(5, "x# = spread(x[first + #])")}
        for j in range(0, whole, WIDTH):
            column = load(out, j)
            {for_each(5, "column = multiply_add(load(matrix, row# + j), x#, column)")}
            store(out, j, column)
        if whole < size:  # the last group overlaps the one before
            total = spread(0)
            {for_each(5, "total = multiply_add(load(matrix, row# + size - WIDTH), x#, total)")}
            total = without_first(total, whole + WIDTH - size)
            store(out, size - WIDTH, multiply_add(total, spread(1), load(out, size - WIDTH)))
    for i in range(grouped, size):
        for j in range(size):
            out[j] += x[i] * matrix[i, j]'''

# Reading one triangle halves the memory traffic, but pays only if several rows share each load of x and out.
_DENSE = f'''\
@compiled(None, Matrix, scalar, Vector, Vector)
def dense(matrix, sign, x, out):
    """out = M x, from the upper triangle of M = sign·Mᵀ and the blocks on its diagonal."""
    size, whole = x.size, x.size - x.size % WIDTH
    for i in range(size):
        out[i] = 0
    for first in range(0, whole, WIDTH):
        {for_each(8, "row# = (first + #) * size")}
        {for_each(8, "x# = spread(sign * x[first + #])")}
        part = load(x, first)
        {for_each(8, "sum# = multiply_add(load(matrix, row# + first), part, spread(0))")}
        for j in range(first + WIDTH, whole, WIDTH):
            part, column = load(x, j), load(out, j)
            {for_each(8, "m# = load(matrix, row# + j)")}
            {for_each(8, "sum# = multiply_add(m#, part, sum#)")}
            {for_each(8, "column = multiply_add(m#, x#, column)")}
            store(out, j, column)
        {for_each(8, "out[first + #] += added(sum#)")}
    for i in range(whole, size):
        total = real(0)
        for j in range(size):
            total += matrix[i, j] * x[j]
        out[i] = total
        for j in range(whole):
            out[j] += sign * x[i] * matrix[i, j]'''


# The thresholds of Glauber updates are doubles in any precision.
_LOG_OF_DOUBLES = """\
@compiled(None, Doubles, Doubles, fastmath=())
def vector_log_of_doubles(x, log_x):
    each_log((x, log_x))"""


def _vector_function(name: str) -> str:
    """A function of its own, so that the `fastmath` of a caller does not reach it. `sin_cos` has two results."""
    arrays = ["x", *(f"{result}_x" for result in name.split("_"))]
    return "\n".join(
        [
            f"@compiled(None, {'Vector, ' * len(arrays)}fastmath=())",
            f"def vector_{name}({', '.join(arrays)}):",
            f"    each_{name}(({', '.join(arrays)}))",
        ]
    )


def text_of(path: str, package: str = __package__) -> str:
    """A file of a package as a part of one module, in which the others stand before it."""
    text = files(package).joinpath(path).read_text("utf-8").split('"""\n', 1)[1]
    return re.sub(r"^(from replicatk|# mypy|# ruff).*\n", "", text, flags=re.MULTILINE).strip()


def entry_of(names: list[str]) -> list[str]:
    """The lines that compile these functions, and list them as `FUNCTIONS` with their addresses."""
    return [
        "@entry()",
        "def addresses():",
        f"    return ({', '.join(f'address_of({name})' for name in names)},)",
        "\n",
        f"FUNCTIONS = located(addresses(), {', '.join(names)})",
    ]


@functools.cache
def library(dtype: str) -> str:
    products = [_WRAPPED, _LINKED, _PROJECTIONS, _COMBINATION, _TRANSPOSED, _DENSE]
    vectorised = map(_vector_function, [*(function.__name__ for function in VECTORISED), "sin_cos"])
    heads = map(text_of, ["numba_spans.py", "numba_builtins.py", "numba_functions.py", "vector_maths.py"])
    parts = [*heads, _HEADER.format(dtype=dtype), _LANES, *products, *vectorised, _LOG_OF_DOUBLES]
    text = "\n\n\n".join([*parts, *tables.NUMBA, *tensors.NUMBA, *routines.NUMBA, *glauber.NUMBA])
    shared = re.findall(r"^@compiled(?!.*inline=True).*\ndef (\w+)", text, re.MULTILINE)
    prefix = f"replicatk_{hashlib.sha256(text.encode()).hexdigest()[:16]}_"  # a process may hold several libraries
    return joined([[text], [*entry_of(shared), f"share(FUNCTIONS, {prefix!r})"]])
