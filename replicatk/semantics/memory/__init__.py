"""From memory kernels to hidden variables (`realisation.py`, `kernels.py`), and back (`response.py`)."""
