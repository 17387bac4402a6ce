"""docs/papers.md is complete, and what it names exists."""

import ast
import builtins
import functools
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import sympy as sp
import xarray as xr

import replicatk as rk

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")


class Row(NamedTuple):
    where: str
    call: str
    status: str
    result: str
    test: str


class Section(NamedTuple):
    paper: str
    code: str
    rows: list[Row]


def read(text):
    tables = re.findall(r"^\| Where \|.*\n.*\n((?:\|.*\n)+)", text, re.M)
    rows = [Row(*map(str.strip, line.split("|")[1:-1])) for table in tables for line in table.splitlines()]
    return Section(text.split(":")[0], "".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)), rows)


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


SECTIONS = [read(text) for text in PAGE.split("\n## ")[1:]]
ROWS = [row for section in SECTIONS for row in section.rows]


@pytest.mark.parametrize(("paper", "equations", "figures"), [("Du", 41, {"1", "2"}), ("DFM", 63, {"1"})])
def test_every_equation_and_figure_has_one_row(paper, equations, figures):
    places = [row.where for section in SECTIONS if section.paper == paper for row in section.rows]
    spans = [part.split("-") for place in places if place[0].isdigit() for part in place.split(",")]
    assert sorted(k for span in spans for k in range(int(span[0]), int(span[-1]) + 1)) == [*range(1, equations + 1)]
    assert {place[5] for place in places if place.startswith("Fig. ")} == figures


def test_every_row_has_a_call_and_tests_that_exist():
    sources = (path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    tests = {name for source in sources for name in re.findall(r"^def (test_\w+)", source, re.M)}
    assert {name for row in ROWS for name in quoted(row.test)} - tests == set()
    for row in ROWS:
        assert row.status in ("Definition", "Reproduced", "Corrected", "Schematic"), row
        assert row.status == "Schematic" or (quoted(row.call) and quoted(row.test)), row
        assert row.status != "Corrected" or row.result, row


def test_the_calls_use_only_names_that_exist():
    known = set(dir(builtins))
    for section in SECTIONS:
        for node in ast.walk(ast.parse(section.code)):
            if isinstance(node, ast.alias | ast.FunctionDef):
                known.add(getattr(node, "asname", node.name))
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                known.add(node.id)
        for call in (call for row in section.rows for call in quoted(row.call)):
            assert {node.id for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Name)} <= known, call
            for path in re.findall(r"\brk\.([\w.]+)", call):
                functools.reduce(getattr, path.split("."), rk)


def is_an_answer(value):
    """Not nothing, not empty, not a method that was never called, and no formula or number that is undefined."""
    if isinstance(value, sp.Basic):
        return not value.has(sp.nan, sp.zoo)
    if isinstance(value, xr.Dataset | Mapping):
        return len(value) > 0 and all(map(is_an_answer, value.values()))
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(is_an_answer(item) for item in value if not isinstance(item, Mapping))
    if isinstance(value, float | np.ndarray | xr.DataArray) and np.asarray(value).dtype.kind == "f":
        return not np.isnan(value).all()
    return value is not None and not inspect.isroutine(value) and " object at 0x" not in str(value)


@pytest.mark.slow
def test_every_call_runs(capsys):
    """Each returns or prints an answer. The tests that its row names check that it is the right one."""
    names, answers = {}, {}
    for section in SECTIONS:
        exec(section.code, names)
        for call in dict.fromkeys(call for row in section.rows for call in quoted(row.call)):
            capsys.readouterr()
            value = eval(compile(call, call, "eval"), names)
            answers[section.paper, call] = capsys.readouterr().out or value
    assert {call for _, call in answers} == {call for row in ROWS for call in quoted(row.call)}
    assert [call for call, value in answers.items() if not is_an_answer(value)] == []
