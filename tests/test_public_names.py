"""Every public function and class has a whole docstring and real types, and no two classes share a name."""

import ast
import inspect
import re
import typing
from collections import Counter
from pathlib import Path

import pytest
from numpydoc.validate import validate

import replicatk as rk

# numpydoc's codes. There is a docstring with a summary, and its sections are known ones in their order.
SUMMARY = {"GL06", "GL07", "GL08", "SS01"}
# Each parameter has its type and its description, the result is described, and there is an example, which pytest runs.
WHOLE = SUMMARY | {"PR01", "PR02", "PR03", "PR04", "PR07", "PR10", "RT01", "RT03", "EX01"}


def is_public(name, method):
    """A method that only the package calls says `:meta private:`, which also keeps it off the site."""
    is_ours = method.__module__.startswith("replicatk")
    return is_ours and not name.startswith("_") and ":meta private:" not in (inspect.getdoc(method) or "")


def public_objects():
    found = []
    for module in (rk, rk.models, rk.verify):
        for item in (getattr(module, name) for name in module.__all__):
            if inspect.isclass(item):
                methods = inspect.getmembers(item, inspect.isfunction)
                found += [item, *(method for name, method in methods if is_public(name, method))]
            elif inspect.isfunction(inspect.unwrap(item)):
                found.append(item)
    return {f"{item.__module__}.{item.__qualname__}": item for item in found}


PUBLIC = public_objects()


def holds_any(annotation):
    """Also within an alias or a container, but not within NumPy's own `ArrayLike`."""
    if isinstance(annotation, str):
        return bool(re.search(r"\bAny\b", annotation))
    if getattr(annotation, "__module__", "").startswith("numpy"):
        return False
    parts = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    return annotation is typing.Any or any(map(holds_any, parts))


@pytest.mark.parametrize("path", PUBLIC)
def test_a_docstring_has_the_parameters_the_result_and_an_example(path):
    is_error = inspect.isclass(PUBLIC[path]) and issubclass(PUBLIC[path], BaseException)  # users call none of these
    checks = SUMMARY if is_error else WHOLE
    assert [message for code, message in validate(path)["errors"] if code in checks] == []


@pytest.mark.parametrize("path", PUBLIC)
def test_no_argument_has_the_type_any(path):
    item = PUBLIC[path]
    for function in (item.__new__, item.__init__) if inspect.isclass(item) else (item,):
        annotations = getattr(function, "__annotations__", {})
        assert [name for name, kind in annotations.items() if name != "return" and holds_any(kind)] == []


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in Path(rk.__path__[0]).rglob("*.py"))
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
