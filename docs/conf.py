"""Sphinx builds the site from the Markdown pages and the docstrings. The README has the command."""

import re

from sphinx.application import Sphinx

import replicatk

project = html_title = "replicatk"
release = replicatk.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "numpydoc", "sphinx.ext.mathjax", "sphinx-mathjax-offline"]
exclude_patterns = ["_build"]

html_theme = "furo"
html_show_copyright = html_copy_source = False
html_static_path = html_css_files = ["site.css"]
smartquotes = False  # "replicon" in a docstring is a string to be typed

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4

default_role = "literal"  # so that `x` is code in a docstring, as it is on a page
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_preserve_defaults = True
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

nb_execution_mode = "cache"
nb_execution_in_temp = True  # tutorials write files
nb_execution_timeout = 600  # seconds for one cell, since the first one on a machine compiles the integrator
nb_execution_raise_on_error = True
nb_output_stderr = "remove"  # progress bars
nb_merge_streams = True

NOTEBOOK_HEADER = """---
file_format: mystnb
kernelspec: {name: python3, display_name: Python 3}
language_info: {name: python}
---
"""


def tutorial_as_notebook(app: Sphinx, page: str, source: list[str]) -> None:
    """Each block of Python in a tutorial becomes a cell, whose own output takes the place of the printed one."""
    if not page.startswith("tutorial-"):
        return
    text = re.sub(r"^```text\n.*?^```\n", "", source[0], flags=re.M | re.S)
    text = re.sub(r"(plot.*\))\n```$", r"\1;\n```", text, flags=re.M)  # show the figure without the text "<Axes>"
    title, _, body = text.replace("```python", "```{code-cell} ipython3").partition("\n")
    source[0] = f"{NOTEBOOK_HEADER}{title}\n\nThis page is also a notebook: {{nb-download}}`{page}.ipynb`.\n{body}"


def keep_absolute_values(app: Sphinx, kind: str, name: str, item: object, options: object, lines: list[str]) -> None:
    """In the prose of a docstring, reStructuredText would read |f| as a substitution."""
    for place, line in enumerate(lines):
        if line.strip() == "Examples":
            return
        lines[place] = re.sub(r"(`[^`]*`)|\|", lambda found: found[1] or r"\|", line)


def setup(app: Sphinx) -> None:
    app.connect("source-read", tutorial_as_notebook)
    app.connect("autodoc-process-docstring", keep_absolute_values, priority=0)  # before numpydoc
