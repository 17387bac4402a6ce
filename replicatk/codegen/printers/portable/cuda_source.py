"""The functions of a portable package as CUDA source.

Each thread has a copy of the local numbers, and gets the same bits from each sum, so a team takes every branch
together. Arrays are shared, and a barrier stands on either side of whatever writes to one. Source that would let the
threads of a team part ways is refused here, because on a GPU it would hang or go wrong without a word.
"""

import ast
import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from replicatk.codegen.printers.cuda.cpp import Translator
from replicatk.codegen.printers.portable.package import ARRAYS, Package, Source, decorators
from replicatk.codegen.printers.source import indented

BARRIER = "barrier(team);"

_NUMBERS = {"float": "double", "int": "long long", "bool": "bool", "None": "void"}
_NUMBERS |= {"real": "real", "float64": "double", "int64": "long long"}
_RENAMED = {"abs": "magnitude", "max": "larger", "min": "smaller", "float": "double", "int": "(long long)"}
# CUDA overloads these for each precision, and so finds a call with mixed or whole numbers ambiguous.
_IN_DOUBLE = {"maximum": "fmax", "minimum": "fmin"} | {name: name for name in ("sqrt", "exp", "log", "cos", "floor")}
# The loops whose turns each go to a part of the team, with the threads in such a part.
_PARTS = {"warp_by_warp": 32, "thread_by_thread": 1}
# The words that C++ or the printed source have taken. A name among them gets an underscore.
_TAKEN = """auto case catch char const default delete do double enum explicit export extern friend goto inline long
mutable new operator private protected public register short signed sizeof static struct switch template this throw
typename union unsigned using virtual void volatile team data larger smaller magnitude widened barrier view"""


def cpp_name(name: str) -> str:
    return f"{name}_" if name in _TAKEN.split() else name


def cpp_type(package: Package, kind: str) -> str:
    if kind in ARRAYS:
        entry, rank = ARRAYS[kind]
        return "Rows<" * (rank - 1) + f"Vector<{cpp_type(package, entry)}" + ">" * rank
    return f"const {kind}*" if kind in package.structs else _NUMBERS[kind]


def summed_loop(
    counter: str, start: str, end: str, body: Sequence[ast.stmt], declared: set[str], translator: Translator
) -> list[str]:
    """The threads share the turns, and then add up what each has added to the variables from outside the loop."""
    added = (node.target for line in body for node in ast.walk(line) if isinstance(node, ast.AugAssign))
    totals = list(dict.fromkeys(translator.expression(x) for x in added if ast.unparse(x) in declared))
    i = cpp_name(counter)
    return [
        *(f"if (team.rank) {total} = 0;" for total in totals),
        "#pragma unroll 2",
        f"for (int {i} = {start} + team.rank, end_ = {end}; {i} < end_; {i} += team.size) {{",
        *indented(translator.block(body, declared)),
        "}",
        *(f"{total} = across_team(team, {total}, true);" for total in totals),
    ]


@dataclasses.dataclass
class ForTeam(Translator):
    """Translates one function."""

    # What a function takes after its own arguments, if all threads of a team must enter it together.
    context: ClassVar[Mapping[str, str]] = {"team": "Team"}

    package: Package
    namespace: str
    functions: Mapping[str, ast.FunctionDef]
    # The functions that take the context.
    collective: set[str]
    # Whether one thread is alone with the statement in hand.
    is_alone: bool = False
    # The variables of which threads that skip this statement have a copy too.
    shared: frozenset[str] = frozenset()

    def type(self, kind: str) -> str:
        return cpp_type(self.package, kind)

    def expression(self, node: ast.expr, tightness: int = 0) -> str:
        match node:
            case ast.Name(name):
                return cpp_name(name)
            case ast.Attribute(value, name):
                return f"{self.expression(value)}->{cpp_name(name)}"
            case ast.Call(ast.Name(name), arguments):
                return self.call(name, arguments)
            case ast.BinOp(left, ast.Pow(), right):
                return f"pow({self._doubles([left, right])})"
            case ast.BinOp(left, ast.Div(), right):
                return f"({self.expression(left, 5)} / {self._doubles([right])})"
            case ast.BinOp(left, ast.FloorDiv(), right):
                return f"floor_quotient({self.listed([left, right])})"
        return super().expression(node, tightness)

    def _doubles(self, nodes: Iterable[ast.expr]) -> str:
        return ", ".join(f"double({self.expression(node)})" for node in nodes)

    def call(self, name: str, arguments: list[ast.expr]) -> str:
        if name == "len":
            return f"(long long){self.expression(arguments[0])}.size"
        if name in _IN_DOUBLE:
            return f"{_IN_DOUBLE[name]}({self._doubles(arguments)})"
        if name in self.collective:
            self.require_team(f"a call of `{name}`")
            return f"{self.namespace}::{cpp_name(name)}({self.listed(arguments)}, {', '.join(self.context)})"
        if name in self.functions:
            return f"{self.namespace}::{cpp_name(name)}({self.listed(arguments)})"
        return f"{_RENAMED.get(name, name)}({self.listed(arguments)})"

    def require_team(self, action: str) -> None:
        if self.is_alone:
            raise NotImplementedError(f"{action} needs all threads, so it cannot stand in `each` or in `@serial`")

    def statement(self, node: ast.stmt, declared: set[str]) -> list[str]:
        match node:
            case ast.Expr(ast.Constant()):
                return []
            case ast.Expr(ast.Call(ast.Name(name)) as call) if name in self.functions and not self.is_alone:
                if "serial" in decorators(self.functions[name]):
                    alone = dataclasses.replace(self, is_alone=True)
                    return [BARRIER, f"if (team.rank == 0) {alone.expression(call)};", BARRIER]
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("replaced"), [original], members)):
                declared.add(name)
                changes = (f"{name}_copy.{member.arg} = {self.expression(member.value)};" for member in members)
                return [f"auto {name}_copy = *{self.expression(original)};", *changes, f"auto {name} = &{name}_copy;"]
            case ast.For(ast.Name(counter), ast.Call(ast.Name("each" | "numbered"), [count]), body):
                return self._dealt_loop(counter, self.expression(count), body, declared)
            case ast.For(ast.Name(counter), ast.Call(ast.Name("summed"), [count]), body):
                self.require_team("a loop over `summed`")
                alone = dataclasses.replace(self, is_alone=True, shared=frozenset())
                return summed_loop(counter, "0", self.expression(count), body, declared, alone)
            case ast.For(ast.Name(counter), ast.Call(ast.Name(kind), [count]), body) if kind in _PARTS:
                return self._loop_of_parts(counter, self.expression(count), _PARTS[kind], body, declared)
            case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), bounds), body):
                return self._plain_loop(counter, bounds, body, declared)
        return super().statement(node, declared)

    def declaration(self, name: str, value: str) -> str:
        """As in Python, a variable that starts as 0 or as an entry of an array can hold any later value."""
        return f"auto {cpp_name(name)} = widened({value});"

    def store(self, target: ast.expr, sign: str, value: str) -> list[str]:
        if ast.unparse(target) in self.shared:
            raise NotImplementedError(f"a change of `{ast.unparse(target)}` needs all threads, and only some come here")
        if isinstance(target, ast.Attribute):
            self.require_team(f"a change of `{ast.unparse(target)}`")
        elif isinstance(target, ast.Subscript) and not self.is_alone:
            # The subscript is found by all threads, since it may need the team.
            both = f"const auto value_ = {value}; auto& target_ = {self.expression(target)};"
            return [f"{{ {both} {BARRIER} if (team.rank == 0) target_ {sign} value_; {BARRIER} }}"]
        return super().store(target, sign, value)

    def _dealt_loop(self, counter: str, count: str, body: Sequence[ast.stmt], declared: set[str]) -> list[str]:
        alone = dataclasses.replace(self, is_alone=True, shared=self.shared if self.is_alone else frozenset(declared))
        first, stride = ("0", "1") if self.is_alone else ("team.rank", "team.size")
        i = cpp_name(counter)
        head = f"for (int {i} = {first}, end_ = {count}; {i} < end_; {i} += {stride}) {{"
        loop = ["#pragma unroll 1", head, *indented(alone.block(body, declared)), "}"]
        return loop if self.is_alone else [BARRIER, *loop, BARRIER]

    def _loop_of_parts(
        self, counter: str, count: str, threads: int, body: Sequence[ast.stmt], declared: set[str]
    ) -> list[str]:
        """Inside the loop, `team` is the part."""
        self.require_team("a loop over parts of the team")
        if any(isinstance(node, ast.Return | ast.Break) for line in body for node in ast.walk(line)):
            raise NotImplementedError("leaving a loop over parts of the team needs all threads")
        i, part = cpp_name(counter), dataclasses.replace(self, shared=frozenset(declared))
        bounds = f"{i} = team.rank / {threads}, end_ = {count}, parts_ = team.size / {threads}"
        lines = [f"const Team team = part_of_team({threads});", *part.block(body, declared)]
        head = f"for (long long {bounds}; {i} < end_; {i} += parts_) {{"
        return [BARRIER, "#pragma unroll 1", head, *indented(lines), "}", BARRIER]

    def _plain_loop(self, counter: str, bounds: list[ast.expr], body: list[ast.stmt], declared: set[str]) -> list[str]:
        """Python finds the end of a range once."""
        texts = list(map(self.expression, bounds))
        start, end = texts[:2] if len(texts) > 1 else ("0", texts[0])
        stride, i = ast.literal_eval(bounds[2]) if len(bounds) == 3 else 1, cpp_name(counter)
        head = f"for (long long {i} = {start}, end_ = {end}; {i} {'<' if stride > 0 else '>'} end_; {i} += {stride}) {{"
        return ["#pragma unroll 1", head, *indented(self.block(body, declared)), "}"]


def members(package: Package, name: str, kinds: Mapping[str, str]) -> list[str]:
    """A struct with these members. Each number takes a word of 64 bits."""
    typed = (f"{cpp_type(package, 'int' if kind == 'bool' else kind)} {cpp_name(x)};" for x, kind in kinds.items())
    return [f"struct {name} {{", *indented(typed), "};"]


def struct(package: Package, name: str) -> list[str]:
    """In the layout of `Package.packed`."""
    layout = package.layout_of(name)
    kinds = {member: package.structs[name][member] for member in layout.places}
    return [*members(package, name, kinds), f"static_assert(sizeof({name}) == {8 * layout.size});"]


def constants(source: Source) -> list[str]:
    used = {node.id for f in source.functions.values() for node in ast.walk(f) if isinstance(node, ast.Name)}
    # The model's functions are called by name here, so their numbers go unused.
    return [f"[[maybe_unused]] constexpr auto {name} = {x!r};" for name, x in source.constants.items() if name in used]


def definition(function: ast.FunctionDef, translator: ForTeam) -> list[str]:
    """It joins `translator.collective` if it turns out to need the team."""
    arguments = {x.arg: ast.unparse(x.annotation) for x in function.args.args if x.annotation}
    typed = [f"{translator.type(kind)} {cpp_name(argument)}" for argument, kind in arguments.items()]
    translator = dataclasses.replace(translator, is_alone="serial" in decorators(function))
    body = []
    for line, repeats in itertools.groupby(translator.block(function.body, arguments)):
        body += [line] if line.strip() == BARRIER else list(repeats)
    changes_struct = any(isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store) for x in ast.walk(function))
    if changes_struct or any(re.search(r"\bteam\b", line) for line in body):
        translator.collective.add(function.name)
        typed += [f"{kind} {name}" for name, kind in translator.context.items()]
    result = translator.type(ast.unparse(function.returns or ast.Constant(None)))
    # Inlining all would take minutes to compile, and more registers than a thread has.
    inlining = "inline" if "inlined" in decorators(function) else "__noinline__"
    head = f"static __device__ {inlining} {result} {cpp_name(function.name)}({', '.join(typed)}) {{"
    return [head, *indented(body), "}"]
