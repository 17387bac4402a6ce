"""The code in the README and the manual runs, and so do the scripts."""

import contextlib
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import FunctionType

import matplotlib.pyplot as plt
import pytest

import replicatk as rk

ROOT = Path(__file__).parent.parent
# These only tell the site where to put the README, the changelog and the docstrings.
SITE_ONLY = {"index.md", "CHANGELOG.md", "docstrings.md"}
PAGES = [ROOT / "README.md", *sorted(page for page in ROOT.glob("docs/*.md") if page.name not in SITE_ONLY)]


def blocks(page, kinds):
    return re.findall(rf"^```({kinds})\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere_and_the_readme_leads_to_every_page():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            assert not anchor or anchor in anchors(file), (page.name, target, anchor)
        assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8")


def test_the_api_page_has_every_public_name():
    named = set(re.findall(r"`rk\.(\w+)", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    assert named == set(rk.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, printed = {"__name__": "__main__"}, ""
    for kind, block in blocks(page, "python|text"):
        if kind == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        else:
            assert block == printed
    plt.close("all")


@pytest.mark.slow
def test_the_site_builds_without_a_warning_and_has_each_tutorial_as_a_notebook(tmp_path):
    """The test above runs the tutorials, so this build does not."""
    site = tmp_path / "html"
    strict = ["--fail-on-warning", "--quiet", "--define", "nb_execution_mode=off"]
    subprocess.run([sys.executable, "-m", "sphinx", *strict, ROOT / "docs", site], check=True)
    docstrings = (site / "docstrings.html").read_text(encoding="utf-8")
    calls = [name for name in rk.__all__ if isinstance(getattr(rk, name), type | FunctionType)]
    assert [name for name in calls if f'id="replicatk.{name}"' not in docstrings] == []
    for page in site.glob("*.html"):
        assert not re.search(r'<(script|link)[^>]*"(https?:)?//', page.read_text(encoding="utf-8")), page.name
    for page in ROOT.glob("docs/tutorial-*.md"):
        [notebook] = site.glob(f"_downloads/*/{page.stem}.ipynb")
        cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
        code = ["".join(cell["source"]).rstrip(";") for cell in cells if cell["cell_type"] == "code"]
        assert code == [block.strip() for _, block in blocks(page, "python")]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="the job makes its key with openssl")
def test_the_slurm_job_runs_with_a_stand_in_for_srun_and_lets_no_stranger_in(tmp_path):
    page = ROOT / "docs/sweeps.md"
    (_, first), (_, cluster) = blocks(page, "python")
    stranger = """
import socket, ssl, urllib.parse
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
addresses = [client.scheduler.address, *client.nthreads()]
for address in map(urllib.parse.urlparse, addresses):
    assert (address.scheme, address.hostname) == ("tls", "127.0.0.1")
    try:
        with context.wrap_socket(socket.create_connection((address.hostname, address.port), 60)) as connection:
            assert not connection.recv(1), "it greets a client that has no key"
    except (ssl.SSLError, ConnectionError):
        pass
raise SystemExit(10 + len(addresses))
"""
    (tmp_path / "sweep.py").write_text(first.partition("simulation =")[0] + cluster + stranger)
    job = blocks(page, "sh")[0][1].replace("--no-dashboard", "--no-dashboard --host 127.0.0.1")
    (tmp_path / "srun").write_text('#!/bin/sh\nexec "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    slurm = {"PATH": path, "SLURM_JOB_ID": "1", "SLURM_CPUS_PER_TASK": "1"}
    with subprocess.Popen(["bash", "-c", job], cwd=tmp_path, env=os.environ | slurm, start_new_session=True) as shell:
        try:
            assert shell.wait(600) == 12  # the status of the script, which has found a scheduler and a worker
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert rk.load(tmp_path / "enumeration.nc")["f"].count() == 6
    assert not list(tmp_path.glob("dask-*/key"))


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("derivations/*.py")), ids=lambda script: script.name)
def test_a_script_draws_its_figure(script, tmp_path):
    runpy.run_path(shutil.copy(script, tmp_path))
    plt.close("all")
    assert plt.imread(tmp_path / "figures" / f"{script.stem}.png").std() > 0.05
