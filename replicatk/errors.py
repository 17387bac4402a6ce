"""Every error and warning that replicatk raises."""

import xarray as xr
from sympy import SympifyError

# So many characters of a wrong value tell the user which one it is, and leave the message readable.
_QUOTED_LENGTH = 200


def quoted(value: object) -> str:
    """The start of a value that may be huge, for a message."""
    return repr(value)[:_QUOTED_LENGTH]


class ReplicatkError(Exception):
    """The base of all our errors."""


class ShapeError(ReplicatkError, TypeError):
    """An expression combines scalars, vectors, matrices or indices that do not fit together."""


class NotAScalar(ShapeError, SympifyError):
    """SymPy was handed a vector, a matrix or a whole family.

    It is a `SympifyError` so that `scalar * vector` falls through to the vector's own product.
    """

    __str__ = Exception.__str__


class InvalidInput(ReplicatkError, ValueError):
    """A name, parameter, option or array cannot be used as given."""


class UnsupportedModel(ReplicatkError):
    """The request is well formed, but lies outside what can be derived or computed."""


class OverlapsDoNotClose(UnsupportedModel):
    """No finite set of overlaps describes the motion, so `rk.evolve` turns to the theory of two times."""


class TooLarge(ReplicatkError):
    """The job exceeds a stated size limit."""


class BackendUnavailable(ReplicatkError):
    """The library or the device behind a backend is missing."""


class NoSolution(ReplicatkError):
    """No saddle point or transition of the requested kind was found, or several were where one was asked for."""


class Interrupted(ReplicatkError):
    """A trajectory ends early.

    Parameters
    ----------
    message : str
        The cause, and what to do.
    time : float
        The trajectory is good up to this time. The error keeps it as `.time`.
    partial : xarray.Dataset, optional
        The trajectory up to there. The error keeps it as `.partial`.
    """

    def __init__(self, message: str, time: float = 0.0, partial: xr.Dataset | None = None) -> None:
        super().__init__(message)
        self.time = time
        self.partial = partial


class IntegrationError(Interrupted):
    """A rate is not finite, the solution blows up, or the step collapses."""


class ConvergenceError(Interrupted):
    """The closure does not reach the tolerance within its size limit."""


class TruncationError(Interrupted):
    """A truncated hierarchy leaves its physical bounds."""


class SweepFailed(ReplicatkError):
    """No point of a sweep gave a result."""


class SweepWarning(UserWarning):
    """Some points of a sweep failed or warned. The result says which."""


class SearchWarning(UserWarning):
    """The search for phases could not go through every well, so it may have missed the equilibrium."""


class SamplingWarning(UserWarning):
    """A simulation's numbers cannot be trusted as they stand. The message says why."""
