import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corebench import BadInput
from corebench.machine.node import identity, read_node
from corebench.machine.sysfs import CPU_DIR, brief_list, format_list, parse_list
from corebench.machine.topology import read_topology
from tests.commands import corebench, corebench_json
from tests.fakes import cores, sysfs, write


def kinds(root):
    return [format_list(kind.cpus) for kind in read_topology(root).kinds]


@given(st.frozensets(st.integers(0, 300)))
def test_cpu_lists_read_back(cpus):
    assert parse_list(format_list(cpus)) == cpus


@given(st.frozensets(st.integers(0, 8191)))
def test_a_brief_list_fits_a_line_and_counts_what_it_leaves_out(cpus):
    shown, _, more = brief_list(cpus).removesuffix(" more").partition(" and ")
    assert len(brief_list(cpus)) <= 70
    assert sorted(parse_list(shown)) == sorted(cpus)[: len(cpus) - int(more or 0)]


@given(st.text("0123456789,- \nx٣", max_size=12))
def test_any_text_is_a_cpu_list_or_refused(text):
    try:
        cpus = parse_list(text)
    except BadInput as error:
        assert str(error)
    else:
        assert parse_list(format_list(cpus)) == cpus


@pytest.mark.parametrize("text", ["0-2,5", " 0 - 2, 5,", "5 0-2\r\n", "0,1,2,5,2"])
def test_cpu_lists_as_people_type_them(text):
    assert parse_list(text) == {0, 1, 2, 5}


@pytest.mark.parametrize(
    ("text", "cause"), [("3-1", "backwards"), ("0-999999999", "limit"), ("-1", "not a CPU")]
)
def test_bad_cpu_lists(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_list(text)


def test_dies_that_repeat_core_ids(tmp_path):
    sysfs(tmp_path, cores(8))
    records = (f"processor : {n}\nphysical id : 0\ncore id : {n % 4}\nflags : fpu ht\n" for n in range(8))
    write(tmp_path, {"proc/cpuinfo": "\n".join(records)})
    assert corebench_json("topology", "--sysroot", tmp_path)["cores"] == 8
    explained = " ".join(corebench("topology", "--explain", "--sysroot", tmp_path).stdout.split())
    assert "gives 8 threads and 4 cores" in explained


def test_threads_that_cpuinfo_takes_for_cores(tmp_path):
    sysfs(tmp_path, cores(2, 4), package=lambda core: -1)
    write(tmp_path, {"proc/cpuinfo": "".join(f"processor : {n}\ncpu : POWER7\n\n" for n in range(8))})
    found = corebench_json("topology", "--explain", "--sysroot", tmp_path)
    assert (found["threads"], found["cores"], found["packages"]) == (8, 2, None)
    assert "8 threads and 8 cores" in found["explanation"]["cpuinfo"]


def test_a_socket_for_each_cpu(tmp_path):
    topology = read_topology(sysfs(tmp_path, cores(12), package=lambda core: core[0]))
    assert (len(topology.cores), len(topology.packages)) == (12, 12)


def test_offline_cpus_that_keep_their_files(tmp_path):
    topology = read_topology(sysfs(tmp_path, cores(3, 2), online=[0, 2, 3]))
    assert (topology.cores, topology.offline) == (((0,), (2, 3)), (1, 4, 5))


def test_an_old_kernel_with_masks_and_no_online_list(tmp_path):
    masks = {0: "00000001,00000001", 32: "00000001,00000001", 1: "00000000,00000002", 2: "4"}
    write(tmp_path / CPU_DIR, {f"cpu{cpu}/topology/thread_siblings": mask for cpu, mask in masks.items()})
    write(tmp_path / CPU_DIR, {"cpu2/online": 0, "cpufreq/boost": 1})
    assert read_topology(tmp_path).cores == ((0, 32), (1,))


def test_lists_that_end_in_nul_or_disagree(tmp_path):
    sysfs(tmp_path, cores(2, 2))
    write(tmp_path / CPU_DIR, {"online": "0-3\n\0", "cpu3/topology/thread_siblings_list": "3"})
    assert read_topology(tmp_path).cores == ((0, 1), (2, 3))


def test_low_power_cores_listed_among_the_e_cores(tmp_path):
    layout = cores(6, 2) + cores(10, first=12)
    sysfs(
        tmp_path,
        layout,
        khz=lambda core: 4_800_000 if core[0] < 12 else 3_800_000 if core[0] < 20 else 2_500_000,
    )
    write(tmp_path, {"sys/devices/cpu_core/cpus": "0-11", "sys/devices/cpu_atom/cpus": "12-21"})
    topology = read_topology(tmp_path)
    assert (len(topology.cores), len(topology.cpus)) == (16, 22)
    assert [(kind.name, len(kind.cores)) for kind in topology.kinds] == [
        ("P-core", 6),
        ("E-core", 8),
        ("LP-E-core", 2),
    ]


def test_arm_kinds_come_from_the_part_and_the_model_stays_unknown(tmp_path):
    sysfs(tmp_path, cores(4), khz=lambda core: 2_000_000)
    records = (f"processor : {n}\nCPU implementer : 0x41\nCPU part : 0xd8{n % 2}\n" for n in range(4))
    write(tmp_path, {"proc/cpuinfo": "\n".join(records)})
    assert kinds(tmp_path) == ["0,2", "1,3"]
    assert read_topology(tmp_path).kinds[0].model is None


@pytest.mark.parametrize(
    ("mhz", "expected"),
    [
        ([4800, 4600, 4400, 4200], ["0-3"]),
        ([5200, 5000, 3900, 3900], ["0-1", "2-3"]),
        ([5200, 5000, 3900, 0], ["0-3"]),
    ],
)
def test_only_a_large_step_in_frequency_makes_a_kind(tmp_path, mhz, expected):
    assert kinds(sysfs(tmp_path, cores(4), khz=lambda core: 1000 * mhz[core[0]])) == expected


def test_hot_plug_is_followed_and_is_not_other_hardware(tmp_path):
    before = read_node(sysfs(tmp_path, cores(4)))
    assert read_node(tmp_path, before) is before
    after = read_node(sysfs(tmp_path, cores(4), online=[0, 2]), before)
    assert after.usable == {0, 2}
    assert identity(after) == identity(before)


def test_a_clone_or_a_resized_machine_is_other_hardware(tmp_path):
    original = identity(read_node(write(sysfs(tmp_path, cores(4)), {"etc/machine-id": "a" * 32})))
    assert identity(read_node(write(tmp_path, {"etc/machine-id": "b" * 32}))) != original
    shutil.rmtree(tmp_path / "sys")
    assert identity(read_node(write(sysfs(tmp_path, cores(2)), {"etc/machine-id": "a" * 32}))) != original


def test_a_tree_that_is_not_a_machine(tmp_path):
    assert "no online CPU" in corebench("topology", "--sysroot", tmp_path, status=2).stderr
    write(tmp_path / CPU_DIR, {"online": "zero"})
    assert "online: 'zero' is not a CPU" in corebench("topology", "--sysroot", tmp_path, status=2).stderr
