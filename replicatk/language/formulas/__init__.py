"""Derived expressions as a paper writes them.

`standard_form.py` restates every `Measure` in the signs of `signs.py`, with the closed forms of `tails.py`. `tidy.py`
arranges the algebra around them. `sheet.py` names what repeats and lists the definitions, which `printers.py` prints.
`formula.py` makes one expression print that way. Each stage keeps the value, so a sheet also makes a script.
"""
