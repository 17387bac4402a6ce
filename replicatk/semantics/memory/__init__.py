"""From memory kernels to hidden variables (`realisation.py`, `modes.py`, `filters.py`), and back (`response.py`).

`stable.py` puts numbers into the kernels that need a history instead.
"""
