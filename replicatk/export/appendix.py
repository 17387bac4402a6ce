"""`rk.appendix`: a derivation as LaTeX for a paper."""

import itertools
import os
from collections.abc import Iterator

import sympy as sp

from replicatk.dynamics.hierarchy import Hierarchy, hierarchy
from replicatk.dynamics.mean_field.theory import MeanField, mean_field
from replicatk.errors import UnsupportedModel
from replicatk.export.declarations import explained, latex
from replicatk.export.document import displayed, lines_of, whole_document
from replicatk.language.formulas.sheet import Text
from replicatk.language.formulas.written import written_printer
from replicatk.language.printing import NameSafeLatex, Printable
from replicatk.replica.action import ReplicaAction, replicate
from replicatk.replica.laplace.limit import Laplace
from replicatk.replica.matrix.action import MatrixAction
from replicatk.replica.matrix.ansatz import MatrixAnsatz
from replicatk.replica.nodes import Replicated, a, b
from replicatk.replica.substitution import Ansatz, Substituted
from replicatk.results.disk import place_to_write, replace
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.misplaced import misplaced
from replicatk.semantics.model import Dynamics, MotionModel
from replicatk.semantics.spin_dynamics import SpinDynamics

_LATEX = NameSafeLatex()
_DISORDER_AVERAGE = (
    r"The free energy per site is $f = -T \ln \langle\langle Z^n \rangle\rangle/(nN)$, where the double brackets "
    r"average over the disorder. The limit $n \to 0$ is the quenched average."
)
# What leads to each step of a replica calculation with one vector.
_STEPS = (
    r"For $n$ replicas $a = 1, \dots, n$ we have $Z^n = \operatorname{Tr} e^S$, with",
    r"The average over the extensive disorder gives "
    r"$\langle\langle Z^n \rangle\rangle = \mathbb{E} \operatorname{Tr} e^S$, with",
    r"A conjugate fixes each order parameter. For $N \to \infty$, $f$ is then the saddle-point value of",
    "Its stationarity in the order parameters eliminates the conjugates:",
)
_GENERAL_REPLICON = (
    r"1 - \lambda_{\max}\left[\mathbb{E}[\psi_s'' \otimes \psi_s'']\, "
    r"\left(C'' + \alpha_V\, \mathbb{E}[\psi_V'' \otimes \psi_V'']\right)/\gamma_s\right]"
)


def appendix(theory: Printable, path: str | os.PathLike[str] | None = None, *, standalone: bool = True) -> str:
    """A derivation as a LaTeX appendix, with long equations broken across lines.

    For the statics it has the model, the replicated action, the ansatz, the free energy, the saddle-point equations and
    the stability. For a motion it has the model and its derived equations.

    Parameters
    ----------
    theory : Hamiltonian, ansatz, motion or derived equations of a motion
        A Hamiltonian stands for its replica-symmetric ansatz. A motion stands for its overlap equations, or for its
        mean-field theory where those do not close.
    path : str or path, optional
        A file to write it to.
    standalone : bool, optional
        By default it is a whole document. Otherwise it is one section, for a paper that loads amsmath and amssymb.

    Returns
    -------
    str
        The LaTeX source.

    Examples
    --------
    >>> import replicatk as rk
    >>> source = rk.appendix(rk.models.sherrington_kirkpatrick(), standalone=False)
    >>> print(source.splitlines()[0])
    \\section{The replica calculation}
    """
    file = None if path is None else place_to_write(path)
    body = "\n".join(_paragraphs(theory)).replace("\\subsection", "\n\\subsection") + "\n"
    source = whole_document(body) if standalone else body
    if file is not None:
        replace(file, source.encode())
    return source


def _paragraphs(theory: object) -> Iterator[str]:
    if isinstance(theory, Hamiltonian):
        theory = replicate(theory)
    if isinstance(theory, ReplicaAction | MatrixAction):
        theory = theory.ansatz()
    if isinstance(theory, Ansatz):
        return _of_statics(theory)
    if isinstance(theory, Dynamics | SpinDynamics):
        try:
            return _of_motion(theory, derived := hierarchy(theory), lines_of(derived))
        except UnsupportedModel:
            theory = mean_field(theory)
    if isinstance(theory, Printable) and isinstance(model := getattr(theory, "model", None), MotionModel):
        return _of_motion(model, theory, lines_of(theory))
    raise misplaced(theory, "`rk.appendix`", "a model, an ansatz or the derived equations of a motion")


def _of_motion(model: MotionModel, derived: Printable, equations: list[Text]) -> Iterator[str]:
    yield r"\section{The dynamical equations}"
    yield r"\subsection{The model}"
    yield "The motion is given by"
    yield displayed(lines_of(model))
    yield explained(model.written)
    if model.system.temperatures and not model.system.update:
        yield r"$\dot{\boldsymbol{W}}$ is white noise of unit strength, independent at each site."
    if isinstance(derived, MeanField):
        yield r"\subsection{The mean-field theory}"
        yield (
            r"For $N \to \infty$ one typical site moves as follows. Each $\zeta$ is a centred Gaussian source, and "
            "brackets average over the sources, the noise and the start."
        )
    else:
        yield r"\subsection{The overlap equations}"
        if isinstance(derived, Hierarchy) and derived.order is not None:
            yield f"Inner products with more than {derived.order} matrices are set to zero."
        yield "The overlaps obey"
    yield displayed(equations)


def _of_statics(ansatz: Ansatz) -> Iterator[str]:
    hamiltonian, layout = ansatz.hamiltonian, ansatz.layout(_LATEX)
    yield r"\section{The replica calculation}"
    yield r"\subsection{The model}"
    yield "The Hamiltonian is"
    yield displayed([Text(r"\mathcal{H}", "= " + sp.latex(hamiltonian))])
    yield explained([hamiltonian.expr])

    yield r"\subsection{The replicated action}"
    yield _DISORDER_AVERAGE
    yield from _action(replicate(hamiltonian))

    yield r"\subsection{The ansatz}"
    yield from _ansatz(ansatz)

    yield r"\subsection{The free energy}"
    yield "With this ansatz,"
    yield displayed(layout.free_energy)
    if layout.legend:
        yield "Here and below,"
        yield displayed(layout.legend, is_numbered=False)

    yield r"\subsection{The saddle-point equations}"
    if layout.equations:
        yield "The free energy is stationary where"
        yield displayed(layout.equations)
    else:
        yield "No order parameter is left to be determined."

    yield r"\subsection{The stability}"
    yield from _stability(ansatz, layout.stability)


def _action(action: ReplicaAction | MatrixAction) -> Iterator[str]:
    if isinstance(action, MatrixAction):
        yield (
            r"For $N \to \infty$ it is the saddle-point value of a sum over the couplings, with the covariance $NC$, "
            r"the energy $NE$ of the site averages $m_a$, the $\alpha_V N$ patterns with the energy $V$ each, and the "
            r"$\gamma_s N$ sites of each species. The fields $u_a$ of a pattern have the covariance $Q_{ab}$."
        )
        yield displayed(lines_of(action))
        return
    sheets = [step.sheet for step in action.steps]
    if any(sheet.legend(_LATEX) for sheet in sheets):
        yield r"We write $\beta = 1/T$."
    for sentence, sheet in zip(_STEPS, sheets, strict=True):
        yield sentence
        yield displayed(sheet.lines(written_printer(_LATEX)))
    if action.hamiltonian.sites.is_spherical:
        yield r"The trace over one spin is the integral with the measure $ds/\sqrt{2\pi e}$."
    for term in action.theory.patterns:
        response, u = latex(Replicated(term.response, a, b)), latex(term.trace.field)
        if term.trace.curvature is None:
            yield f"Here ${response}$ is the derivative of one pattern's logarithm by $Q_{{ab}} = Q_{{ba}}$."
        else:
            yield rf"Here ${response} = \langle {u}^a {u}^b \rangle$, for the fields of one uncondensed pattern."


def _ansatz(ansatz: Ansatz) -> Iterator[str]:
    whole = ansatz.ansatz if isinstance(ansatz, Substituted) else ansatz
    h, steps = ansatz.hamiltonian, whole.steps
    q, x = (latex(h.symbol(name)) for name in "qx")
    if steps:
        yield (
            f"Replica symmetry is broken in {steps} step{'s' if steps > 1 else ''}. Two different replicas have the "
            rf"overlap $Q_{{ab}} = {q}_j$ if they share a block of size ${x}_{{j-1}}$ but none of size ${x}_j$, for "
            rf"$j = 0, \dots, {steps}$, with ${x}_{{-1}} = n$ and ${x}_{{{steps}}} = 1$."
        )
    else:
        yield rf"All replicas are alike, so $Q_{{ab}} = {q}$ for $a \neq b$."
    diagonal = latex(h.q_diag) if h.is_plain else f"{q}_d"
    yield f"The diagonal is $Q_{{aa}} = {diagonal}$, and no site average depends on the replica."
    if isinstance(whole, MatrixAnsatz):
        yield from _matrices(h)
        if steps:
            yield r"The last index of an overlap, of its conjugate and of $\psi$ is the level $j$."
    if any(spin.is_spherical for species in h.species for spin in species.variables):
        yield rf"The multiplier ${latex(h.symbol('lambda'))}$ holds the spins on the sphere."
    if isinstance(whole, Laplace):
        yield rf"We take the limit $T \to 0$ at $n {'<' if whole.sign < 0 else '>'} 0$, by Laplace's method."
    elif whole.is_cold:
        chi, innermost = latex(h.symbol("chi")), f"{q}_{{{steps}}}" if steps else q
        breaks = rf", and so does each $\beta {x}_j$" if steps else ""
        yield rf"We take the limit $T \to 0$, in which ${chi} = (Q_{{aa}} - {innermost})/T$ stays finite{breaks}."
    fixed = [(sp.Symbol(f"{h.symbol('x')}_{j}"), value) for j, value in enumerate(whole.breaks) if value is not None]
    if pairs := [*fixed, *(ansatz.pairs if isinstance(ansatz, Substituted) else ())]:
        yield "We set " + ", ".join(f"${latex(old)} = {latex(new)}$" for old, new in pairs) + "."


def _matrices(h: Hamiltonian) -> Iterator[str]:
    chi, q = (latex(h.symbol(name)) for name in ("chi", "q"))
    yield rf"We write ${chi} = ({q}_d - {q})/T$ at the innermost level, and a hat marks a conjugate."
    for species in h.species:
        for teacher, vector in itertools.product(species.teachers, species.vectors):
            overlap = latex(species.average_of(teacher.function * vector.function).symbol)
            yield f"${overlap}$ is the overlap of ${sp.latex(vector.written)}$ with ${sp.latex(teacher.written)}$."
    for field in (field for patterns in h.patterns for field in patterns.fields):
        vector_text, family = sp.latex(field.vector.written), latex(field.family)
        yield f"${latex(field.variable)}$ is the field of ${vector_text}$ on one pattern ${family}$, of order 1."
    if len(h.vectors) > 1:
        vectors = ", ".join(f"${k}$ for ${sp.latex(vector.written)}$" for k, vector in enumerate(h.vectors))
        yield f"The overlaps are matrices, whose index is {vectors}."


def _stability(ansatz: Ansatz, lines: list[Text]) -> Iterator[str]:
    if isinstance(ansatz.ansatz if isinstance(ansatz, Substituted) else ansatz, Laplace):
        yield "The solution exists while this margin is positive:" if lines else "No noise acts on the spins."
    else:
        level = " of its innermost level" if ansatz.steps else ""
        yield f"The solution is stable against a further breaking{level} where the replicon is positive:"
        if not lines:
            yield displayed([Text(r"\mathrm{replicon}", "= " + _GENERAL_REPLICON)])
            yield (
                r"Here $\psi_s$ and $\psi_V$ are $T$ times the logarithms of the traces over one site and over one "
                r"pattern, primes are derivatives by their fields, $NC$ is the covariance of the couplings as a "
                r"function of the overlaps, and $\lambda_{\max}$ is the largest eigenvalue over all species."
            )
    if lines:
        yield displayed(lines)
