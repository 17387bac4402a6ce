"""The code in the README and the manual runs, and so do the scripts."""

import re
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for kind, block in re.findall(r"^```(python|text)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if kind == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        else:
            assert block == printed
    plt.close("all")
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("derivations/*.py")), ids=lambda script: script.name)
def test_a_script_draws_its_figure(script, tmp_path):
    runpy.run_path(shutil.copy(script, tmp_path))
    plt.close("all")
    assert plt.imread(tmp_path / "figures" / f"{script.stem}.png").std() > 0.05
