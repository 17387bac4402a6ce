"""Write a mean-field model once; derive its theory, simulate it and compare the two."""

from importlib.metadata import version

from replicatk import models, verify
from replicatk.analysis.comparison import compare
from replicatk.analysis.cycle_maps import plot_cycles
from replicatk.analysis.cycles import cycle
from replicatk.analysis.files import load, save
from replicatk.analysis.lyapunov import lyapunov
from replicatk.analysis.message_passing import amp
from replicatk.analysis.sweeps.sweep import sweep
from replicatk.analysis.two_times import plot_two_times
from replicatk.codegen.generate import generate
from replicatk.dynamics.hierarchy import hierarchy
from replicatk.dynamics.mean_field.theory import mean_field
from replicatk.errors import (
    BackendUnavailable,
    ConvergenceError,
    IntegrationError,
    Interrupted,
    InvalidInput,
    NoSolution,
    ReplicatkError,
    SamplingWarning,
    SearchWarning,
    ShapeError,
    SweepFailed,
    SweepWarning,
    TooLarge,
    TruncationError,
    UnsupportedModel,
)
from replicatk.export.appendix import appendix
from replicatk.export.plain import to_sympy
from replicatk.language.averages import average
from replicatk.language.calculus import grad
from replicatk.language.hidden import Hidden
from replicatk.language.indices import delta
from replicatk.language.matrices import Identity, RandomMatrix
from replicatk.language.memory import delayed
from replicatk.language.parisi import ParisiMatrix
from replicatk.language.patterns import Labels, Patterns, Sum, overlap
from replicatk.language.spins import RandomTensor, SphericalSpins, Spins
from replicatk.language.symbols import N, T, n, t
from replicatk.language.vectors import Multiplier, RandomVector, Vector, normalize
from replicatk.replica.action import replicate
from replicatk.semantics.hamiltonian import Hamiltonian
from replicatk.semantics.interpolation import interpolate
from replicatk.semantics.model import Dynamics
from replicatk.semantics.spin_dynamics import SpinDynamics
from replicatk.semantics.two_times import correlation, response
from replicatk.simulation.disorder import draw_disorder
from replicatk.simulation.equilibrium.enumeration import enumerate_states
from replicatk.simulation.equilibrium.monte_carlo import monte_carlo
from replicatk.simulation.minimum.minimize import minimize
from replicatk.simulation.simulate import simulate
from replicatk.solvers.attractors.cycles import limit_cycle
from replicatk.solvers.attractors.diagram import bifurcation_diagram
from replicatk.solvers.attractors.fixed_points import fixed_points
from replicatk.solvers.solve import branches, solve
from replicatk.solvers.trajectory.evolve import evolve
from replicatk.solvers.transitions.diagram import phase_diagram
from replicatk.solvers.transitions.transition import transition

__version__ = version("replicatk")

__all__ = [
    "BackendUnavailable",
    "ConvergenceError",
    "Dynamics",
    "Hamiltonian",
    "Hidden",
    "Identity",
    "IntegrationError",
    "Interrupted",
    "InvalidInput",
    "Labels",
    "Multiplier",
    "N",
    "NoSolution",
    "ParisiMatrix",
    "Patterns",
    "RandomMatrix",
    "RandomTensor",
    "RandomVector",
    "ReplicatkError",
    "SamplingWarning",
    "SearchWarning",
    "ShapeError",
    "SphericalSpins",
    "SpinDynamics",
    "Spins",
    "Sum",
    "SweepFailed",
    "SweepWarning",
    "T",
    "TooLarge",
    "TruncationError",
    "UnsupportedModel",
    "Vector",
    "amp",
    "appendix",
    "average",
    "bifurcation_diagram",
    "branches",
    "compare",
    "correlation",
    "cycle",
    "delayed",
    "delta",
    "draw_disorder",
    "enumerate_states",
    "evolve",
    "fixed_points",
    "generate",
    "grad",
    "hierarchy",
    "interpolate",
    "limit_cycle",
    "load",
    "lyapunov",
    "mean_field",
    "minimize",
    "models",
    "monte_carlo",
    "n",
    "normalize",
    "overlap",
    "phase_diagram",
    "plot_cycles",
    "plot_two_times",
    "replicate",
    "response",
    "save",
    "simulate",
    "solve",
    "sweep",
    "t",
    "to_sympy",
    "transition",
    "verify",
]
