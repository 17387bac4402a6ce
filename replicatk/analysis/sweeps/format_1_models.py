"""Models, their parts and their replica theory as release 0.3.0 laid them out, which is what its stores have hashed.

The names and the order of the attributes are part of that format, and must not change.
"""

import copy
import functools
from collections import namedtuple

import sympy as sp

from replicatk.language.formulas.formula import bare
from replicatk.language.measures import Variable
from replicatk.language.patterns import Overlaps
from replicatk.language.symbols import with_exact_decimals
from replicatk.language.vectors import VectorExpr
from replicatk.models import CatalogueEntry
from replicatk.replica.display import Formulas
from replicatk.replica.theory import PatternTerm, Theory
from replicatk.semantics.channels import Entry, PatternChannel, SiteAverage
from replicatk.semantics.couplings import Coupling
from replicatk.semantics.equations import Relations
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.model import Dynamics, plain
from replicatk.semantics.terms import classify

_Example = namedtuple("Example", "model initial observe", module="replicatk.models.dynamics")  # type: ignore[name-match]


def as_released(value: object) -> object:
    """Only the outermost object is rebuilt, since its parts come here in their turn. Any other stays as it is."""
    match value:
        case Hamiltonian() if type(value) is Hamiltonian and value.is_plain:
            return _hamiltonian(value)
        case Theory():
            return _theory(value)
        case Coupling():
            return _object("semantics.terms.Coupling", disorder=value.disorder, strength=value.strength)
        case PatternChannel() if len(value.variables) == 1:
            return _object(
                "semantics.potentials.PatternPotential",
                family=value.family,
                load=value.size,
                variance=value.variance,
                constant=value.constant,
                summand=value.summand,
                potential=value.energy,
                field=value.variable,
            )
        case SiteAverage():
            return _object("semantics.hamiltonian.SiteAverage", **vars(value))
        case PatternTerm():
            kept = {name: getattr(value, name) for name in ("trace", "response", "response_diag", "gain", "shift")}
            return _object("replica.theory.PatternTerm", load=value.channel.size, **kept)
        case VectorExpr():
            # A vector was hashed as it was pickled, which was without its size.
            return _like(value, {"__reduce_ex__": lambda protocol: (VectorExpr, (value.component,))})
        case Dynamics() if "_given" in vars(value):
            unspelled = copy.copy(value)
            del unspelled._given
            return unspelled
        case Formulas():
            return Relations((left, bare(right)) for left, right in value.items())
        case Overlaps():
            return _like(value, {"state" if name == "base" else name: x for name, x in vars(value).items()})
        case CatalogueEntry():
            return _Example(*value)
        case sp.Basic():
            return bare(value).xreplace({entry: _variable(entry) for entry in value.atoms(Entry)})
    return value


def _hamiltonian(h: Hamiltonian) -> object:
    energy = classify(with_exact_decimals(plain(h.expr))).energy
    terms = _object("semantics.terms.Terms", spins=h.spins, couplings=h.couplings, potentials=h.patterns, energy=energy)
    return _object(
        "semantics.hamiltonian.Hamiltonian",
        expr=h.expr,
        spins=h.spins,
        labels=h.labels,
        terms=terms,
        _taken=h._taken,
        spin=h.sites.variable,
        entries={entry: entry.declaration for entry in h.sites.disorder},
        averages=h.averages,
        q=h.q,
        q_diag=h.q_diag,
        site_energy=h.site_energy,
    )


def _theory(theory: Theory) -> object:
    later = ("patterns", "site_energy", "energy", "pair", "multiplier", "diagonal", "sources")
    return _object(
        "replica.theory.Theory",
        hamiltonian=theory.hamiltonian,
        covariance=theory.covariance,
        potentials=[term.channel for term in theory.patterns],
        **{name: getattr(theory, name) for name in later},
    )


def _variable(entry: Entry) -> Variable:
    return Variable(entry.name) if entry.is_spin else Variable(entry.name, entry.vector)


def _like(value: object, attributes: dict[str, object]) -> object:
    """An object with these attributes, whose class has the name of that of `value`."""
    kind = type(value)
    return _object(f"{kind.__module__.removeprefix('replicatk.')}.{kind.__name__}", **attributes)


def _object(path: str, /, **attributes: object) -> object:
    """An object with these attributes, of an empty class that has this name within the package."""
    made = _empty_class(path)()
    vars(made).update(attributes)
    return made


@functools.cache
def _empty_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    return type(name, (), {"__module__": f"replicatk.{module}"})
