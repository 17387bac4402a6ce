import pytest

import replicatk as rk
from replicatk.runtime import memory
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
