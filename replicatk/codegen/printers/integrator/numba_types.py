"""What `numerics/portable.py` means in Numba. This text is the head of the integrator's compiled module.

NumPy's arrays would serve, but each subscript and slice of one expands into so much code that compiling would take
several times as long. So an array is a bare `Span` here, and a struct is a `Pointer` to its words.
"""
# mypy: ignore-errors

import functools
import math
import operator

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)
from numba.np.arrayobj import populate_array

WORD = ir.IntType(64)
# For each struct, the type and the first word of each member. The printed source fills it.
MEMBERS = {}


class Span(types.Type):
    """The address of an array, and its lengths from the last axis to the first."""

    def __init__(self, entry, rank):
        self.entry, self.rank = entry, rank
        self.item = entry if rank == 1 else Span(entry, rank - 1)
        super().__init__(f"Span({entry}, {rank})")


class Pointer(types.Type):
    """The address of the struct of this name."""


@register_model(Span)
def span_model(manager, span):
    entry = manager.lookup(span.entry).get_value_type()
    return models.PrimitiveModel(manager, span, ir.LiteralStructType([entry.as_pointer(), *[WORD] * span.rank]))


@register_model(Pointer)
def pointer_model(manager, pointer):
    return models.PrimitiveModel(manager, pointer, WORD.as_pointer())


# ---- Subscripts


def span_of(context, builder, kind, fields):
    value = ir.Constant(context.get_value_type(kind), ir.Undefined)
    for number, field in enumerate(fields):
        value = builder.insert_value(value, field, number)
    return value


@infer_global(operator.getitem)
class GetItem(AbstractTemplate):
    def generic(self, arguments, keywords):
        return arguments[0].item(arguments[0], types.intp) if isinstance(arguments[0], Span) else None


@infer_global(operator.setitem)
class SetItem(AbstractTemplate):
    def generic(self, arguments, keywords):
        return types.none(arguments[0], types.intp, arguments[0].item) if isinstance(arguments[0], Span) else None


@infer_global(len)
class Length(AbstractTemplate):
    def generic(self, arguments, keywords):
        return types.intp(arguments[0]) if isinstance(arguments[0], Span) else None


@lower_builtin(operator.getitem, Span, types.intp)
def get_item(context, builder, signature, values):
    (span, offset), rank = values, signature.args[0].rank
    lengths = [builder.extract_value(span, axis) for axis in range(1, rank)]
    for length in lengths:
        offset = builder.mul(offset, length)
    address = builder.gep(builder.extract_value(span, 0), [offset])
    return builder.load(address) if rank == 1 else span_of(context, builder, signature.return_type, [address, *lengths])


@lower_builtin(operator.setitem, Span, types.intp, types.Any)
def set_item(context, builder, signature, values):
    builder.store(values[2], builder.gep(builder.extract_value(values[0], 0), [values[1]]))


@lower_builtin(len, Span)
def span_length(context, builder, signature, values):
    return builder.extract_value(values[0], signature.args[0].rank)


@intrinsic
def sliced(typing, span, start, stop):
    def emit(context, builder, signature, values):
        address = builder.gep(builder.extract_value(values[0], 0), [values[1]])
        return span_of(context, builder, span, [address, builder.sub(values[2], values[1])])

    return span(span, types.intp, types.intp), emit


# ---- Members


@infer_getattr
class Members(AttributeTemplate):
    key = Pointer

    def generic_resolve(self, pointer, name):
        return MEMBERS[pointer.name][name][0]


def member_address(context, builder, pointer, value, name):
    """A truth value takes the lowest byte of its word."""
    kind, place = MEMBERS[pointer.name][name]
    return kind, builder.bitcast(builder.gep(value, [WORD(place)]), context.get_data_type(kind).as_pointer())


@lower_getattr_generic(Pointer)
def get_member(context, builder, pointer, value, name):
    return context.unpack_value(builder, *member_address(context, builder, pointer, value, name))


@lower_setattr_generic(Pointer)
def set_member(context, builder, signature, values, name):
    kind, address = member_address(context, builder, signature.args[0], values[0], name)
    context.pack_value(builder, kind, context.cast(builder, values[1], signature.args[1], kind), address)


@intrinsic
def run_at(typing, address):
    return Pointer("Run")(types.int64), lambda _, builder, __, values: builder.inttoptr(values[0], WORD.as_pointer())


# ---- The model


def as_array(context, builder, span, value):
    kind = types.Array(span.entry, span.rank, "C")
    size = context.get_abi_sizeof(context.get_data_type(span.entry))
    shape, strides = [builder.extract_value(value, span.rank - axis) for axis in range(span.rank)], [WORD(size)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, builder.extract_value(value, 0), shape, strides, size, meminfo=None)
    return kind, array._getvalue()


@intrinsic
def call_model(typing, model, number, arguments):
    """`model` is the data that each of its compiled functions takes last, and its first words are their addresses."""
    kinds = [*map(types.unliteral, arguments), model]

    def emit(context, builder, signature, values):
        pairs = zip(kinds, [*cgutils.unpack_tuple(builder, values[2]), values[0]], strict=True)
        passed = [as_array(context, builder, *pair) if isinstance(pair[0], Span) else pair for pair in pairs]
        passed_kinds, passed_values = zip(*passed, strict=True)
        address = builder.load(builder.gep(builder.extract_value(values[0], 0), [values[1]]))
        function = builder.inttoptr(address, context.call_conv.get_function_type(types.none, passed_kinds).as_pointer())
        context.call_conv.call_function(builder, function, types.none, passed_kinds, passed_values)
        return context.get_dummy_value()

    return types.none(model, types.intp, arguments), emit


# ---- Numbers


def chooser(comparison):
    """As Python's `max` and `min`, which keep the first number if the second is NaN."""

    @intrinsic
    def choose(typing, first, second):
        kind = typing.unify_types(types.unliteral(first), types.unliteral(second))

        def emit(context, builder, signature, values):
            compare = builder.icmp_signed if isinstance(kind, types.Integer) else builder.fcmp_ordered
            return builder.select(compare(comparison, values[1], values[0]), values[1], values[0])

        return kind(kind, kind), emit

    return choose


max = maximum = chooser(">")
min = minimum = chooser("<")
each = numbered = range
sqrt, exp, log, is_finite = math.sqrt, math.exp, math.log, math.isfinite
INFINITE, NOT_A_NUMBER = math.inf, math.nan


@intrinsic
def floor(typing, x):
    def emit(context, builder, signature, values):
        return builder.call(builder.module.declare_intrinsic("llvm.floor", [ir.DoubleType()], unary), values)

    unary = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()])
    return types.float64(types.float64), emit


# ---- Functions
#
# Numba would optimise each function again inside every one that calls it, which takes ten times as long as the rest.
# So all go into one library, which is optimised once, inside the entry.

entry = numba.njit((types.int64, types.int64), cache=True, nogil=True, no_cfunc_wrapper=True, _nrt=False)
# The bytes of a function of a line or two.
SHORT_CODE = 100


def compiled(result, *arguments, fastmath=("contract",)):
    """Declares a function of the integrator, with its one signature."""

    def declare(function):
        globals()[function.__name__] = function  # where Numba looks for it

        @infer_global(function)
        class Signature(AbstractTemplate):
            def generic(self, given, keywords):
                return result(*arguments)

        @functools.cache
        def described(library):
            flags = compiler.Flags()
            flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
            flags.error_model, flags.fastmath, flags.nrt = "numpy", FastMathOptions(set(fastmath)), False
            contexts = cpu_target.typing_context, cpu_target.target_context
            return compiler.compile_extra(*contexts, function, arguments, result, flags, {}, library).fndesc

        @lower_builtin(function, *arguments)
        def call(context, builder, signature, values):
            target = context.declare_function(builder.module, described(context.active_code_library))
            # A copy of each loop in each of its callers would double the time to compile.
            options = ["noinline"] if len(function.__code__.co_code) > SHORT_CODE else []
            return context.call_conv.call_function(builder, target, result, arguments, values, attrs=options)[1]

        return function

    return declare
