"""From memory kernels to hidden variables (`realisation.py`, `modes.py`, `filters.py`), and back (`response.py`)."""
