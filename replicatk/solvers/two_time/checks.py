"""What must hold after every step for the process to be the limit of the model."""

import numpy as np
import sympy as sp

from replicatk.dynamics.mean_field.condensation import SIMULATE
from replicatk.errors import IntegrationError, InvalidInput, UnsupportedModel
from replicatk.language import algebra, words
from replicatk.language.averages import at_large_size
from replicatk.language.nodes import Component
from replicatk.language.symbols import N
from replicatk.semantics.limit import check_confined
from replicatk.semantics.parameters import exact, with_values
from replicatk.solvers.two_time.motion import Records, TwoTimeJob

# A sampled overlap that should vanish is looked at after every step, with an error from only ten populations or so.
_CHANCE = 7


def check_guards(job: TwoTimeJob, records: Records, errors: Records | None, tol: float, slack: float = 0.0) -> None:
    """The patterns beyond the condensed ones must keep overlaps below `tol`, or below `slack` in a rough run."""
    count = len(job.process.guards)
    overlaps, allowed = np.abs(records.watched[:, :count]), np.array(max(tol, slack))
    if errors and count:
        spreads = errors.watched[:, :count]
        allowed = allowed + _CHANCE * np.maximum(spreads, np.sqrt(np.mean(spreads**2)))
    if (overlaps > allowed).any():
        raise InvalidInput(
            f"the sequence carries an overlap of {overlaps.max():.1e} past the condensed patterns, which is more than "
            f"tol = {tol:g}. Declare more with `condensed=`, or shorten the run."
        )


def check_confinement(job: TwoTimeJob, records: Records) -> None:
    """A coefficient that grows with N holds the norm only at a stable zero of it."""
    process = job.process
    for (g, (growing, _)), pushes in zip(
        process.stiff.items(), records.watched[:, len(process.guards) :].T, strict=True
    ):
        start = process.start[Component(words.EMPTY, g.state)]
        rho = with_values(at_large_size(algebra.dot(start, start) / N), job.values)
        if not rho.is_number:
            raise UnsupportedModel(f"the start of `{g.state}` must have a known norm. Use `rk.normalize`. {SIMULATE}")
        check_confined(g.state, growing.xreplace(exact(job.values)), rho, sp.Integer(int(np.sign(pushes[0]))))
        if (np.sign(pushes) != np.sign(pushes[0])).any():
            raise IntegrationError(
                f"the coefficient `{growing}` turns from confining `{g.state}` to repelling it, so the state leaves "
                "its sphere at once. Check the signs of its factors."
            )
