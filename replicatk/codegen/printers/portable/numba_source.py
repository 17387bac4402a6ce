"""A portable package as the text of a Numba module, which follows the library."""

import ast
import contextlib
from collections.abc import Iterator

from replicatk.codegen.printers.numba_library import library, text_of
from replicatk.codegen.printers.portable.package import ARRAYS, Package, Source, decorators
from replicatk.runtime.progress import progress_bar

_NUMBERS = {"float": "types.float64", "int": "types.int64", "bool": "types.boolean", "None": "types.none"}
# Numba works through the functions one by one. LLVM then takes this share of the whole time, and gives no sign.
_SILENT_SHARE = 0.35


def numba_parts(package: Package, source: Source, words: str) -> list[str]:
    """The module's paragraphs. `words` defines what the functions need beyond the words of `numerics/portable.py`."""
    parts = [text_of("portable/numba_types.py"), words]
    for name, members in package.structs.items():
        layout = package.layout_of(name)
        described = (f"{x!r}: ({_type(package, kind)}, {layout.places[x]})" for x, kind in members.items())
        parts.append(f"MEMBERS[{name!r}] = {{{', '.join(described)}}}")
        parts.append(f"SIZES[{name!r}] = {layout.size}\n{name} = on_the_stack({name!r})")
    parts += [f"{name} = {value!r}" for name, value in source.constants.items()]
    return parts + [_declared(package, function) for function in source.functions.values()]


class _WithCopies(ast.NodeTransformer):
    """`x = replaced(y, member=...)` becomes a copy on the stack, and an assignment to each of those members."""

    def visit_Assign(self, node: ast.Assign) -> ast.stmt | list[ast.stmt]:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("replaced"), [original], members)):
                lines = [f"{name} = copy_on_the_stack({ast.unparse(original)})"]
                lines += [f"{name}.{member.arg} = {ast.unparse(member.value)}" for member in members]
                return ast.parse("\n".join(lines)).body
        return node


def _declared(package: Package, function: ast.FunctionDef) -> str:
    """Its annotations become a signature."""
    kinds = [function.returns, *(argument.annotation for argument in function.args.args)]
    signature = ", ".join(_type(package, ast.unparse(kind)) for kind in kinds if kind)
    flags = "IN_ANY_ORDER" if "reordered" in decorators(function) else "IN_ORDER"
    options = f"fastmath={flags}, inline={'inlined' in decorators(function)}"
    for argument in function.args.args:
        argument.annotation = None
    function.returns, function.decorator_list = None, [ast.Name(f"compiled({signature}, {options})")]
    return ast.unparse(_WithCopies().visit(function))


def _type(package: Package, kind: str) -> str:
    if kind in ARRAYS:
        entry, rank = ARRAYS[kind]
        return f"Span({'scalar' if entry == 'real' else _type(package, entry)}, {rank})"
    return f"Pointer({kind!r})" if kind in package.structs else _NUMBERS.get(kind, f"types.{kind}")


@contextlib.contextmanager
def compiling(package: Package, dtype: str, shown: bool | None) -> Iterator[None]:
    """Show how far Numba has got with a package and the library, if it has to compile them."""
    from numba.core import event

    class CountingLoops(event.Listener):
        def on_start(self, started: event.Event) -> None:
            pass

        def on_end(self, ended: event.Event) -> None:
            if ended.data["name"].startswith("native_lowering"):
                bar.update(min(1, bar.total - bar.n))

    functions = "".join(package.texts()).count("\ndef ") + library(dtype).count("\n@compiled")
    with (
        progress_bar(round(functions / (1 - _SILENT_SHARE)), "compiling, once on this machine", shown) as bar,
        event.install_listener("numba:run_pass", CountingLoops()),
    ):
        yield
