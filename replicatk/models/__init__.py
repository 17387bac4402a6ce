"""Models from the literature. Each is a few lines of the language, and nothing else knows them."""

from replicatk.models.dynamics import Example, spherical_quench, transverse_force

__all__ = ["Example", "spherical_quench", "transverse_force"]
