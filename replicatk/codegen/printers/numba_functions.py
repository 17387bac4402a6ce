"""How generated functions are compiled, and how they call one another. This text is part of Numba's library.

`numba.njit` would optimise each function on its own, and then again inside every one that calls it, which takes several
times as long as all the rest. So each function is declared `@compiled`, with its one signature. A module has a single
`entry`, which Numba compiles and caches as usual, and all functions that it reaches are optimised with it, once.
"""
# mypy: ignore-errors

import copy
import functools
import operator

import numba
from llvmlite import binding
from numba import types
from numba.core import cgutils, compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.cpu_options import FastMathOptions
from numba.core.registry import cpu_target
from numba.core.typing.templates import make_concrete_template
from numba.extending import intrinsic, lower_builtin

from replicatk.codegen.printers.numba_builtins import with_own_builtins
from replicatk.codegen.printers.numba_spans import WORD, Span, span_of

# The bytes of a function of a line or two.
SHORT_CODE = 100


class PlainLoops(compiler.CompilerBase):
    """Those of Numba's passes that plain loops need. Without the others, a variable has a single type."""

    def define_pipelines(self):
        passes = PassManager("plain loops")
        passes.add_pass(untyped_passes.TranslateByteCode)
        passes.add_pass(untyped_passes.FixupArgs)
        passes.add_pass(untyped_passes.IRProcessing)
        passes.add_pass(untyped_passes.GenericRewrites)  # turns whole powers into products
        passes.add_pass(typed_passes.NopythonTypeInference)
        passes.add_pass(typed_passes.AnnotateTypes)
        passes.add_pass(typed_passes.NativeLowering)
        passes.add_pass(typed_passes.NoPythonBackend)
        passes.finalize()
        return [passes]


@functools.lru_cache(maxsize=1)
def remembering_context(library):
    """Numba would search all that it knows for the type of each `a + b`. This context does so once in a library."""
    context = copy.copy(cpu_target.typing_context)
    search, found = context.resolve_function_type, {}

    def resolved(function, arguments, keywords):
        if keywords or not all(isinstance(argument, types.Type) for argument in arguments):
            return search(function, arguments, keywords)
        if (key := (function, *arguments)) not in found:
            found[key] = search(function, arguments, keywords)
        return found[key]

    context.resolve_function_type = resolved
    return context


class CompiledFunction:
    """A function with one signature. It is compiled into each entry that reaches it, unless it is shared."""

    def __init__(self, function, signature, fastmath, is_inlined):
        self.function, self.signature, self.fastmath, self.is_inlined = function, signature, fastmath, is_inlined
        self.address = self.symbol = self.from_python = None
        self.descriptions = {}
        self._numba_type_ = types.Function(make_concrete_template(function.__name__, self, [signature]))
        lower_builtin(self, *signature.args)(self.emit_call)

    # A method would add a tenth to the time of a small model's rates.
    __call__ = property(operator.attrgetter("from_python"))

    def emit_call(self, context, builder, signature, values):
        # A copy of each loop in each of its callers would double the time to compile.
        options = [] if self.is_inlined else ["noinline"]
        target, result = self.declared(context, builder.module), signature.return_type
        return context.call_conv.call_function(builder, target, result, signature.args, values, attrs=options)[1]

    def declared(self, context, module):
        if self.symbol:
            kind = context.call_conv.get_function_type(self.signature.return_type, self.signature.args)
            return cgutils.get_or_insert_function(module, kind, self.symbol)
        library = context.active_code_library
        if library not in self.descriptions:
            self.descriptions[library] = self.compiled_into(library)
        return context.declare_function(module, self.descriptions[library])

    def compiled_into(self, library):
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model, flags.fastmath, flags.nrt = "numpy", FastMathOptions(set(self.fastmath)), False
        flags.forceinline = self.is_inlined
        library._optimize_functions = lambda module: None  # the passes over the whole library repeat all these
        function = with_own_builtins(self.function)
        contexts, signature = (remembering_context(library), cpu_target.target_context), self.signature
        return compiler.compile_extra(
            *contexts, function, signature.args, signature.return_type, flags, {}, library, PlainLoops
        ).fndesc


def compiled(result, *arguments, fastmath=("reassoc", "contract"), inline=False):
    """By default sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""

    def declare(function):
        is_inlined = inline or len(function.__code__.co_code) <= SHORT_CODE
        return CompiledFunction(function, (result or types.none)(*arguments), fastmath, is_inlined)

    return declare


def entry(*arguments):
    """Nothing is allocated, so Numba need not count references."""
    return numba.njit(arguments, cache=True, nogil=True, no_cfunc_wrapper=True, _nrt=False, pipeline_class=PlainLoops)


@intrinsic
def address_of(typing, function):
    def emit(context, builder, signature, values):
        return builder.ptrtoint(function.typing_key.declared(context, builder.module), WORD)

    return types.int64(function), emit


@intrinsic
def call_at(typing, address, arguments):
    """Call a compiled function that returns nothing. The arguments must have its types, or be NumPy's arrays."""

    def emit(context, builder, signature, values):
        kinds, passed = [], []
        for kind, value in zip(map(types.unliteral, arguments), cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                value = span_of(builder, array.data, cgutils.unpack_tuple(builder, array.shape))
                kind = Span(kind.dtype, kind.ndim)
            kinds.append(kind)
            passed.append(value)
        function = builder.inttoptr(values[0], context.call_conv.get_function_type(types.none, kinds).as_pointer())
        context.call_conv.call_function(builder, function, types.none, kinds, passed)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), emit


@functools.cache
def caller(kinds):
    """Python's way into any function with these arguments, so that no model has to compile one of its own."""

    def call(address, *arguments):
        call_at(address, arguments)

    given = [types.Array(kind.entry, kind.rank, "C") if isinstance(kind, Span) else kind for kind in kinds]
    return entry(types.int64, types.Tuple(given))(call)


def located(addresses, *functions):
    """Take in what an entry returns: the addresses of these functions."""
    for function, address in zip(functions, addresses, strict=True):
        function.address = address
    return functions


def open_to_python(*functions):
    for function in functions:
        function.from_python = functools.partial(caller(function.signature.args), function.address)


def share(functions, prefix):
    """From now on, other modules call this machine code and compile no copy of it."""
    for function in functions:
        function.symbol = prefix + function.function.__name__
        binding.add_symbol(function.symbol, function.address)
