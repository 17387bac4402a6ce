"""Arrays as compiled code sees them. The text of this file is part of Numba's library.

NumPy's arrays would serve, but each subscript and slice of one expands into so much code that compiling would take
several times as long. So an array is a bare `Span` here: it is in C order, and no subscript is negative or checked.
"""
# mypy: ignore-errors

import functools
import operator

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, bound_function, infer_getattr, infer_global
from numba.extending import intrinsic, lower_builtin, lower_getattr, models, register_model

WORD = ir.IntType(64)


class Span(types.Type):
    """The address of an array, and its lengths from the last axis to the first."""

    def __init__(self, entry, rank):
        self.entry, self.rank = entry, rank
        super().__init__(f"Span({entry}, {rank})")

    def item(self, subscripts):
        return self.entry if subscripts == self.rank else Span(self.entry, self.rank - subscripts)


@register_model(Span)
def span_model(manager, span):
    entry = manager.lookup(span.entry).get_value_type()
    return models.PrimitiveModel(manager, span, ir.LiteralStructType([entry.as_pointer(), *[WORD] * span.rank]))


def span_of(builder, start, shape):
    value = ir.LiteralStructType([start.type, *[WORD] * len(shape)])(ir.Undefined)
    for number, field in enumerate([start, *shape[::-1]]):
        value = builder.insert_value(value, field, number)
    return value


def start_of(builder, span, offset=None):
    start = builder.extract_value(span, 0)
    return start if offset is None else builder.gep(start, [offset], inbounds=True)


def shape_of(builder, span, first_axis=0):
    rank = len(span.type.elements) - 1
    return [builder.extract_value(span, rank - axis) for axis in range(first_axis, rank)]


def size_of(builder, span):
    return functools.reduce(builder.mul, shape_of(builder, span))


def subscript_type(given):
    """The type that a subscript is converted to, and the number of axes that it fixes."""
    if isinstance(given, types.SliceType):
        return types.slice2_type, 0
    if isinstance(given, types.BaseTuple):
        return types.UniTuple(types.intp, len(given)), len(given)
    return types.intp, 1


@infer_global(operator.getitem)
class GetItem(AbstractTemplate):
    def generic(self, arguments, keywords):
        if not isinstance(span := arguments[0], Span):
            return None
        subscript, count = subscript_type(arguments[1])
        return span.item(count)(span, subscript)


@infer_global(operator.setitem)
class SetItem(AbstractTemplate):
    def generic(self, arguments, keywords):
        if not isinstance(span := arguments[0], Span):
            return None
        subscript, count = subscript_type(arguments[1])
        return types.none(span, subscript, span.entry) if count == span.rank else None


@infer_global(len)
class Length(AbstractTemplate):
    def generic(self, arguments, keywords):
        return types.intp(arguments[0]) if isinstance(arguments[0], Span) else None


def item_at(builder, span, subscript):
    """The address and the shape of an entry or a row."""
    offset, *others = [subscript] if subscript.type == WORD else cgutils.unpack_tuple(builder, subscript)
    lengths = shape_of(builder, span, 1)
    for axis, length in enumerate(lengths):
        offset = builder.mul(offset, length, flags=["nsw"])
        if axis < len(others):
            offset = builder.add(offset, others[axis], flags=["nsw"])
    return start_of(builder, span, offset), lengths[len(others) :]


@lower_builtin(operator.getitem, Span, types.intp)
@lower_builtin(operator.getitem, Span, types.UniTuple)
def get_item(context, builder, signature, values):
    address, shape = item_at(builder, *values)
    return span_of(builder, address, shape) if shape else builder.load(address)


@lower_builtin(operator.getitem, Span, types.SliceType)
def get_slice(context, builder, signature, values):
    """As in Python, it ends where the array does at the latest."""
    bounds, length = context.make_helper(builder, types.slice2_type, values[1]), shape_of(builder, values[0])[0]
    start, stop = bounds.start, bounds.stop
    stop = builder.select(builder.icmp_signed("<", stop, length), stop, length)
    address, shape = item_at(builder, values[0], start)
    return span_of(builder, address, [builder.sub(stop, start), *shape])


@lower_builtin(operator.setitem, Span, types.Any, types.Any)
def set_item(context, builder, signature, values):
    builder.store(values[2], item_at(builder, *values[:2])[0])


@lower_builtin(len, Span)
def span_length(context, builder, signature, values):
    return builder.extract_value(values[0], signature.args[0].rank)


@infer_getattr
class SpanAttributes(AttributeTemplate):
    key = Span

    def resolve_size(self, span):
        return types.intp

    @bound_function("span.reshape")
    def resolve_reshape(self, span, arguments, keywords):
        return Span(span.entry, len(arguments[0]))(types.UniTuple(types.intp, len(arguments[0])))

    @bound_function("span.ravel")
    def resolve_ravel(self, span, arguments, keywords):
        return Span(span.entry, 1)()


@lower_getattr(Span, "size")
def span_size(context, builder, kind, span):
    return size_of(builder, span)


@lower_builtin("span.reshape", Span, types.UniTuple)
def span_reshape(context, builder, signature, values):
    return span_of(builder, start_of(builder, values[0]), cgutils.unpack_tuple(builder, values[1]))


@lower_builtin("span.ravel", Span)
def span_ravel(context, builder, signature, values):
    return span_of(builder, start_of(builder, values[0]), [size_of(builder, values[0])])


@intrinsic
def array_at(typing, address, shape, dtype):
    """The array that starts at this address."""
    kind = Span(dtype.instance_type, len(shape))

    def emit(context, builder, signature, values):
        start = builder.inttoptr(values[0], context.get_data_type(kind.entry).as_pointer())
        return span_of(builder, start, cgutils.unpack_tuple(builder, values[1]))

    return kind(numba.int64, types.UniTuple(types.intp, len(shape)), dtype), emit


@intrinsic
def take(typing, buffer, shape):
    """An array from the start of a buffer, which must be long enough, and the rest from the next cache line on."""

    def emit(context, builder, signature, values):
        first = span_of(builder, start_of(builder, values[0]), cgutils.unpack_tuple(builder, values[1]))
        used = builder.and_(builder.add(size_of(builder, first), WORD(7)), WORD(-8))
        rest = span_of(builder, start_of(builder, values[0], used), [builder.sub(size_of(builder, values[0]), used)])
        return context.make_tuple(builder, signature.return_type, [first, rest])

    return types.Tuple([Span(buffer.entry, len(shape)), buffer])(buffer, types.UniTuple(types.intp, len(shape))), emit
