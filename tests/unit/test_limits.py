import pytest

from corebench.machine import activity
from corebench.machine.activity import Ticks
from corebench.machine.cgroups import free_memory_bytes
from corebench.machine.node import read_node
from tests import fakes
from tests.fakes import cores, sysfs, write

V2_MOUNT = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"


def machine(root, files):
    return read_node(write(sysfs(root, cores(64)), files))


def test_v2_cpuset_and_a_quota_on_an_ancestor(tmp_path):
    node = machine(
        tmp_path,
        {
            "proc/self/cgroup": "0::/pod/app",
            "proc/self/mountinfo": V2_MOUNT,
            "sys/fs/cgroup/cpuset.cpus.effective": "0-63",
            "sys/fs/cgroup/pod/cpuset.cpus.effective": "1-2",
            "sys/fs/cgroup/pod/cpu.max": "50000 100000",
            "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
        },
    )
    assert (node.usable, node.limits.quota_cpus, node.usable_count) == ({1, 2}, 0.5, 1)
    assert len(node.topology.cpus) == 64


def test_v1_in_a_container_whose_mount_starts_at_its_own_cgroup(tmp_path):
    node = machine(
        tmp_path,
        {
            "proc/self/cgroup": "4:cpu,cpuacct:/docker/1f/inner\n3:cpuset:/docker/1f\n0::/",
            "proc/self/mountinfo": "1 0 0:1 /docker/1f /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
            "2 0 0:2 /docker/1f /cg/cpuset ro - cgroup cgroup rw,cpuset",
            "cg/cpuset/cpuset.cpus": "8-15",
            "cg/cpu,cpuacct/cpu.cfs_quota_us": 600000,
            "cg/cpu,cpuacct/cpu.cfs_period_us": 100000,
            "cg/cpu,cpuacct/inner/cpu.cfs_quota_us": 250000,
            "cg/cpu,cpuacct/inner/cpu.cfs_period_us": 100000,
        },
    )
    assert (node.usable, node.usable_count) == (set(range(8, 16)), 3)


def test_affinity_meets_the_cpuset_and_minus_one_is_no_quota(tmp_path):
    node = machine(
        tmp_path,
        {
            "proc/self/status": "Name:\tx\nCpus_allowed_list:\t2-9,70",
            "proc/self/cgroup": "1:cpu:/\n2:cpuset:/job",
            "sys/fs/cgroup/cpuset/job/cpuset.effective_cpus": "0-3",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1,
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000,
        },
    )
    assert (node.usable, node.limits.quotas) == ({2, 3}, ())


def test_free_memory_is_the_tightest_of_host_and_cgroups(tmp_path):
    write(
        tmp_path,
        {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:    8000 kB", "proc/self/cgroup": "0::/a/b"},
    )
    assert free_memory_bytes(tmp_path) == 8000 * 1024
    limit = {
        "memory.max": 5000,
        "memory.current": 4500,
        "memory.stat": "inactive_file 100",
        "b/memory.max": "max",
    }
    write(tmp_path / "sys/fs/cgroup/a", limit)
    assert free_memory_bytes(tmp_path) == 600


def test_ticks_are_keyed_by_cpu_number_and_leave_out_steal(tmp_path):
    write(
        tmp_path,
        {"proc/stat": "cpu  9 9 9 9 9 9 9 9\ncpu0 1 2 3 40 5 6 7 999 1 1\ncpu2 0 0 0 7 0 0 0 0 0 0\nintr 5"},
    )
    assert activity.read_ticks(tmp_path) == {0: Ticks(19, 45), 2: Ticks(0, 7)}


def test_a_cpu_is_idle_only_on_evidence():
    before = {cpu: Ticks(10, 10) for cpu in range(4)}
    after = {0: Ticks(11, 19), 1: Ticks(10, 10), 2: Ticks(5, 20), 4: Ticks(0, 99)}
    assert activity.busy_shares(before, after) == {0: pytest.approx(0.1), 1: 1, 2: 1}


@pytest.mark.parametrize(
    ("offered", "cpus"), [(2, (0, 2)), (4, (0, 2, 4, 5)), (5, (0, 1, 2, 4, 5)), (99, (0, 1, 2, 3, 4, 5))]
)
def test_offered_cpus_fill_fast_cores_then_slow_ones_then_siblings(offered, cpus):
    assert fakes.node(cores(2, 2), cores(2, first=4)).loaded_cpus(offered) == cpus


def test_offered_cpus_fill_packages_alike(tmp_path):
    assert read_node(sysfs(tmp_path, cores(8), package=lambda core: core[0] // 4)).loaded_cpus(4) == (
        0,
        1,
        4,
        5,
    )
