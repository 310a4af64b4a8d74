import pytest

from yoto_spec.config.cpus import cpu_quota

VERSION_1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "max 100000\n"}, 3),
        ("4:cpu,cpuacct:/docker/1f", VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": "400000\n"}, 4),
        ("4:cpu,cpuacct:/", VERSION_1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, None),
    ],
)
def test_the_quota_of_a_cgroup_or_its_parent_is_read(tmp_path, membership, files, expected):
    assert cpu_quota(tmp_path) is None
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"7:memory:/\n{membership}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == expected
