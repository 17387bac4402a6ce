"""The algebra of hierarchical n × n matrices. `matrix.py` is what users see, and the rest works on its `Pieces`."""

from replicatk.language.parisi.matrix import ParisiMatrix

__all__ = ["ParisiMatrix"]
