import numpy as np


class Quantity(np.ndarray):
    """An array with a unit, built as those of Astropy and unyt are."""

    def __new__(cls, value, unit):
        quantity = np.asarray(value).view(cls)
        quantity.unit = unit
        return quantity

    def to(self, unit):
        raise NotImplementedError
