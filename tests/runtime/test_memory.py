import numpy as np
import pytest
import sympy as sp
from numpy.random import default_rng
from scipy import sparse

import replicatk as rk
from replicatk.runtime import memory
from replicatk.simulation.disorder import _Entries
from tests.limits import memory_left

SK = rk.models.sherrington_kirkpatrick()
MB = 10**6

VERSION_2 = {"memory.max": 500 * MB, "memory.current": 450 * MB, "memory.stat": f"anon 1\ninactive_file {70 * MB}"}
VERSION_1 = {
    "memory.limit_in_bytes": 500 * MB,
    "memory.usage_in_bytes": 450 * MB,
    "memory.stat": f"inactive_file 1\ntotal_inactive_file {30 * MB}\ntotal_active_file {40 * MB}",
}


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        ("0::/", {".": VERSION_2}),
        ("0::/slurm/job_1/task_0", {"slurm/job_1": VERSION_2, "slurm/job_1/task_0": {"memory.max": "max"}}),
        ("3:cpu,cpuacct:/\n2:memory:/docker/abc\n0::/", {"memory": VERSION_1}),
        ("2:memory:/job/step", {"memory/job": VERSION_1, "memory/job/step": {"memory.limit_in_bytes": 2**63 - 4096}}),
    ],
    ids=["docker", "slurm", "older docker", "older slurm"],
)
def test_the_limit_of_a_control_group_counts(membership, groups, tmp_path, monkeypatch):
    (tmp_path / "memberships").write_text(membership + "\n")
    for folder, settings in groups.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, value in settings.items():
            (tmp_path / folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.free_memory() == (500 - 450 + 70) * MB
    with pytest.raises(rk.TooLarge, match="120 MB left of what this job or container"):
        rk.draw_disorder(SK, N=5000, rng=0)


@pytest.mark.parametrize(("limit", "flag"), [("RLIMIT_AS", "-v"), ("RLIMIT_DATA", "-d")])
def test_the_limits_of_the_shell_count(limit, flag):
    with memory_left(300 * MB, limit), pytest.raises(rk.TooLarge, match=f"ulimit {flag}"):
        rk.draw_disorder(SK, N=7000, rng=0)


x, J = rk.Vector("x"), rk.RandomMatrix("J", "symmetric")
xi = rk.Patterns("xi", 2)
LINEAR = rk.Dynamics({x: J @ x - sp.Symbol("c") * x})
RUN = {"t": [0, 1], "initial": {x: xi[0]}, "c": 1, "observe": {"r": xi[0] @ x / rk.N}}
HUGE = np.broadcast_to(np.int8(0), (10**4, 10**4))


@pytest.mark.parametrize(
    "call",
    [
        lambda path: rk.draw_disorder(SK, N=4000, rng=0),
        lambda path: rk.draw_disorder(rk.models.p_spin(3), N=450, rng=0),
        lambda path: rk.simulate(LINEAR, **RUN, N=4500, method="euler", dt=1, dtype="float32"),
        lambda path: rk.simulate(LINEAR, **RUN, disorder={J: HUGE}),
        lambda path: rk.simulate(LINEAR, **RUN, disorder={J: sparse.eye(10**4)}),
        lambda path: rk.monte_carlo(SK, T=1, h=0, disorder={"J": HUGE}),
        lambda path: rk.evolve(LINEAR, **RUN | {"t": range(10**12)}),
        lambda path: rk.evolve(LINEAR, **RUN | {"c": range(10**12)}),
        lambda path: rk.save({"J": np.broadcast_to(0.0, HUGE.shape)}, path),
    ],
)
def test_what_would_not_fit_is_refused_before_it_is_allocated(call, tmp_path):
    with memory_left(200 * MB), pytest.raises(rk.TooLarge, match=r"needs [\d,.]+ [MG]B.*ulimit -v"):
        call(tmp_path / "result.nc")


def test_room_that_the_system_does_not_grant_is_refused():
    many = rk.Patterns("xi", 600_000)
    m, mu = rk.overlap("m", many, x), many.index()
    model = rk.Dynamics({x: rk.Sum(many[mu] * m[mu], mu) / 2 - x})
    with memory_left(200 * MB), pytest.raises(rk.TooLarge, match="ulimit -v"):
        rk.evolve(model, t=[0, 1], initial={x: many[0]})


def test_listed_values_that_are_drawn_in_pieces_are_those_of_one_draw():
    law, shape = [-1.0, 0.0, 2.0], (3, 50_001)
    entries = _Entries(rk.Patterns("xi", 3, values=law).symbol, {})
    np.testing.assert_array_equal(entries.draw(default_rng(0), shape), default_rng(0).choice(law, shape))
