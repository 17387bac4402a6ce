import re
import shutil
import subprocess

import pytest
import sympy as sp

import replicatk as rk
from replicatk import N
from replicatk.export.breaking import boxes, broken, width
from replicatk.export.document import displayed, whole_document
from replicatk.language.formulas.sheet import Text
from tests.export.theories import THEORIES, ansatz_of

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="it compiles with pdflatex")
NAMES = [
    "a_b_",
    "50%",
    r"\input{file}",
    "a{b",
    "two words",
    "σ",
    "é",
    "中",
    "x^^y",
    "a&b#",
    "$",
    "a\nb",
    "[x]",
    "term",
    "x'y",
]


def compiled(source, folder):
    """The log of a run without errors, in which no line is too wide."""
    # Appendices are counted by letters, which are too few here.
    (folder / "paper.tex").write_text(source.replace(r"\appendix", ""), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    assert not re.findall(r"Overfull \\hbox \(\d\d.*|Missing character.*", (folder / "paper.log").read_text("latin-1"))
    return run.stdout


def test_an_appendix_has_each_part_of_the_derivation_in_order(tmp_path):
    source = rk.appendix(rk.models.perceptron(), tmp_path / "appendix.tex")
    assert (tmp_path / "appendix.tex").read_text(encoding="utf-8") == source
    assert re.findall(r"\\subsection\{The (.*)\}", source) == [
        *("model", "replicated action", "ansatz", "free energy", "saddle-point equations", "stability")
    ]
    assert "documentclass" not in rk.appendix(rk.models.perceptron(), standalone=False)


@needs_latex
@pytest.mark.slow
def test_every_kind_of_theory_compiles_and_fits_the_page(tmp_path):
    x, J = rk.Vector("x"), rk.RandomMatrix("J", symmetry=sp.Symbol("eta", real=True))
    names = "transverse_force", "hidden_neurons", "nonreciprocal_hopfield", "delayed_sequence", "spherical_quench"
    motions = [getattr(rk.models, name)().model for name in names]
    hopfield = rk.replicate(rk.models.hopfield(condensed=3)).ansatz
    theories = [
        *map(ansatz_of, THEORIES),
        *(hopfield(steps=3), hopfield().zero_temperature(n=-1), hopfield(2, [sp.S.Half, None]).subs(rk.n, 0)),
        rk.replicate(rk.models.spherical_hopfield()).ansatz(steps=2),
        *motions,
        rk.hierarchy(motions[0]).lanczos(4),
        rk.hierarchy(motions[0]).truncate(2).thermodynamic_limit(),
        rk.mean_field(motions[-1]),
        rk.Dynamics({x: J @ x.map(sp.tanh) - x}, temperature=rk.T),
    ]
    compiled(whole_document("\n".join(rk.appendix(theory, standalone=False) for theory in theories)), tmp_path)


@needs_latex
@pytest.mark.slow
def test_any_name_stays_text(tmp_path):
    sections = []
    for name, other, third, fourth in zip(*(NAMES[k:] + NAMES[:k] for k in range(4)), strict=True):
        s, xi, field = rk.Spins(name, values=(-1, 0, 1)), rk.Patterns(other, 2), sp.Symbol(third, real=True)
        m, x = rk.overlap(fourth, xi, s), rk.Vector(name)
        sections.append(rk.appendix(rk.Hamiltonian(-N * m[0] ** 2 - field * s.sum()), standalone=False))
        learnt = (
            (x @ x) - field * rk.RandomVector(other, frozen=True) @ x - x @ rk.RandomMatrix(fourth, "symmetric") @ x
        )
        sections.append(rk.appendix(rk.replicate(rk.Hamiltonian(learnt)).ansatz().zero_temperature(), standalone=False))
        sections.append(
            rk.appendix(rk.Dynamics({x: field * rk.overlap(fourth, xi, x)[0] * xi[1] - x}), standalone=False)
        )
    source = whole_document("\n".join(sections))
    compiled(source, tmp_path)
    assert "中" in source
    assert r"\input" not in source


def test_broken_lines_fit_and_keep_every_term():
    terms = [sp.Symbol(f"a{k}") * sp.tanh(sp.Symbol(f"b{k}")) for k in range(40)]
    latex = sp.latex(sp.log(sp.Add(*terms[:20])) / sp.sqrt(sp.Add(*terms[20:])))
    lines = broken(boxes(latex), 60)
    assert len(lines) > 5
    assert all(width(boxes(line)) < 70 and line.count(r"\left") == line.count(r"\right") for line in lines)
    assert re.findall(r"[ab]_\{\d+\}", "".join(lines)) == re.findall(r"[ab]_\{\d+\}", latex)


@needs_latex
def test_wide_matrices_and_cases_fit_the_page_and_keep_every_term(tmp_path):
    a = sp.symbols("a0:150")
    cases = sp.Piecewise((sum(a[:20]), sum(a[20:40]) > 0), (a[40], sp.And(*(x > 0 for x in a[41:55]))), (0, True))
    wide = [cases, sp.log(cases**2), sp.Matrix(12, 12, a[:144]), sp.Matrix(2, 2, lambda k, j: sum(a[4 * k + j : 9]))]
    blocks = [displayed([Text("x", "= " + sp.latex(expr))]) for expr in wide]
    compiled(whole_document("\n".join(blocks)), tmp_path)
    for block, expr in zip(blocks, wide, strict=True):
        assert re.findall(r"a_\{\d+\}", block) == re.findall(r"a_\{\d+\}", sp.latex(expr))


@needs_latex
def test_the_theory_of_a_student_and_a_fixed_teacher_compiles_as_it_prints(tmp_path):
    w, teacher, d = rk.Vector("w"), rk.RandomVector("v"), rk.Patterns("d", N, condensed=0)
    mu = d.index("mu")
    theory = rk.mean_field(rk.Dynamics({w: rk.Sum(d[mu] * (d[mu] @ (teacher - w.map(sp.tanh))), mu) / N - w}))
    compiled(whole_document(f"$${sp.latex(theory)}$$"), tmp_path)
    assert r"y_{d,2}" in sp.latex(theory)


def test_what_has_no_derivation_is_refused_before_a_file_is_written(tmp_path):
    with pytest.raises(rk.InvalidInput, match="Wrap an energy"):
        rk.appendix(rk.Spins("s").sum(), tmp_path / "appendix.tex")
    assert not list(tmp_path.iterdir())
