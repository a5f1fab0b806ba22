import codecs
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from akgpy import AkgError, hwmodels
from akgpy.hwmodels import Hardware, processor
from akgpy.hwmodels.host import tree

EXAMPLE = Path(__file__).parents[1] / "examples" / "quad_core.yaml"
SMALL = """\
version: 1
name: small
memory:
  name: dram
  kind: main
  capacity: 1 GiB
  bandwidth: 10 GB/s
  children:
    - name: sram
      kind: scratchpad
      capacity: 64 KiB
      bandwidth: 50 GB/s
      latency: 2 ns
      count: 4
      units:
        - {name: simd, kind: vector, width: 16 B, rate: 1 GHz}
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "chip.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return hwmodels.load(path)

    return read


@pytest.fixture
def complaints(read):
    def complaints(content):
        with pytest.raises(AkgError) as caught:
            read(content)
        return [line.partition("chip.yaml:")[2] for line in str(caught.value).splitlines()]

    return complaints


def levels(hardware):
    return {memory.name: memory for memory in hardware.memory.walk()}


def test_the_example_is_read_in_base_units():
    chip = hwmodels.load(EXAMPLE)
    found = levels(chip)
    assert list(found) == ["dram", "l3", "l2", "l1", "registers"]
    assert (found["l2"].capacity, found["l2"].count, found["l2"].port_bandwidth) == (524288, 4, 96e9)
    assert (found["dram"].bandwidth, found["dram"].port_bandwidth) == (40e9, 12e9)
    assert found["dram"].latency == pytest.approx(90e-9)
    assert (found["registers"].units[0].width, found["registers"].units[0].rate) == (32, 6e9)


def test_models_are_values():
    chip = hwmodels.load(str(EXAMPLE))
    again = Hardware.model_validate_json(chip.model_dump_json())
    assert hwmodels.load(chip) is chip
    assert len({chip, again}) == 1
    assert again.model_dump_json() == chip.model_dump_json()


def test_a_dictionary_may_mix_text_and_numbers():
    unit = {"name": "alu", "kind": "scalar", "rate": 1e9}
    memory = {"name": "ram", "kind": "main", "capacity": "32 KiB", "bandwidth": 5e9, "units": [unit]}
    chip = Hardware.model_validate({"name": "tiny", "memory": memory})
    assert (chip.memory.capacity, chip.memory.port_bandwidth, chip.target) == (32768, 5e9, None)
    with pytest.raises(ValueError, match="feeds nothing"):
        Hardware.model_validate({"name": "tiny", "memory": memory | {"units": []}})


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        *(("64 KiB", size) for size in ("64KB", "64 kib", "65536 bytes", "0.0625 MiB", "64K", "'64\u00a0KiB'")),
        ("50 GB/s", "5e10 B/s"),
        ("50 GB/s", "50000 MB / s"),
        ("1 GHz", "1.0e9"),
        ("1 GHz", "1000000000"),
        ("50 GB/s", "5e10"),
        ("64 KiB", "6.5536e4"),
        ("2 ns", "2e-9"),
        ("count: 4", "count: 4e0"),
        ("count: 4", "<<: [{count: 4}, {count: 5}]"),
        ("1 GHz", "1000 M/s"),
        ("2 ns", "0.002 \u00b5s"),
        ("count: 4", "count: 04"),
        ("count: 4", "<<: {count: 4, latency: 9 ns}"),
        ("count: 4", "count: 4\n      children:"),
    ],
)
def test_other_spellings_mean_the_same(read, usual, other):
    assert read(SMALL.replace(usual, other)) == read(SMALL)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(read, encoding):
    assert read(SMALL.replace("\n", "\r\n").encode(encoding)) == read(SMALL)


def test_tabs_that_indent_nothing_are_spaces(read):
    tabbed = SMALL.replace(": ", ":\t").replace(", ", ",\t").replace("4\n", "4\t# cores\n\t\n")
    assert read(tabbed.replace("GiB\n", "GiB\t\n")) == read(SMALL)


def test_names_stay_text(read):
    assert [read(SMALL.replace("small", name)).name for name in ("no", "910")] == ["no", "910"]


def test_all_mistakes_are_reported_at_once(complaints):
    text = SMALL.replace("64 KiB", "512").replace("latency", "latncy").replace("count: 4", "count: 0")
    text += "name: again\nlinks:\n  - {start: sram, end: drum, bandwidth: 1 GB/s}\n"
    assert complaints(text) == [
        '11: sram.capacity: "512" has no unit; write it as, for example, "512 KiB"',
        '13: sram.latncy: unknown field; did you mean "latency"?',
        "14: sram.count: this should be greater than 0",
        "17: name: given twice; the other is on line 2",
        '19: sram->drum.end: no memory is called "drum"; did you mean "dram"?',
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("version: 1", "version: 2", "1: version: this release reads"),
        ("64 KiB", "-64 KiB", "11: sram.capacity: this should be greater than 0"),
        ("64 KiB", "64 ns", '11: sram.capacity: "64 ns" is not a size'),
        ("64 KiB", "1,024 KiB", "no comma"),
        ("64 KiB", "1e999 KiB", "11: sram.capacity: "),
        ("64 KiB", "[64 KiB]", "11: sram.capacity: expected a size"),
        ("50 GB/s", "50 Gb/s", '12: sram.bandwidth: "50 Gb/s" could mean bits'),
        ("      bandwidth: 50 GB/s\n", "", "9: sram.bandwidth: this field is missing"),
        ("kind: main", "kind: cache", "5: dram.kind: the root"),
        ("scratchpad", "sram", "10: sram.kind: this should be 'main', 'cache'"),
        ("name: sram", "name: dram", "9: dram.name: another memory"),
        ("width: 16 B, ", "", "16: simd: a vector unit needs a width"),
        ("16 B", "24 B", "16: simd.width: 24 bytes is not a power of two"),
        ("kind: vector", "kind: matrix", "16: simd: a matrix unit needs a shape"),
        ("      count", "\tcount", "line 14 is indented with a tab"),
        ("name: small", "name:\u00a0small", "line 2 has a no-break space"),
        ("1 GHz", "2.5", '16: simd.rate: "2.5" has no unit'),
        ("50 GB/s", "900", '12: sram.bandwidth: "900" has no unit'),
        ("64 KiB", "0 KiB", "11: sram.capacity: this should be greater than 0"),
        ("2 ns", "", "13: sram.latency: expected a time"),
        ("count: 4", "count: 2.5", "14: sram.count: expected a whole number"),
        (
            "1 GHz",
            "1 GHz, dtypes: [flaot16]",
            '16: simd.dtypes[0]: unknown dtype "flaot16"; did you mean "float16"',
        ),
        ("1 GHz", "1 GHz, reads: [drum]", '16: simd.reads[0]: no memory is called "drum"; did you mean "dram"'),
        ("1 GHz}", "1 GHz}\n        - {name: simd, kind: scalar, rate: 1 GHz}", "17: simd.name: another unit"),
        (
            "name: small",
            "name: small\nthreads: {warp: 64}",
            '3: threads: blocks of threads need a "scratchpad"',
        ),
        ("name: small", "name: small\nextend: a100", '3: extend: unknown field; did you mean "extends"?'),
        ("name: small", "name: small\nchanges: {launch: 1 us}", "3: changes: this needs a model to start from"),
        ("small", "small\nlinks: [{start: sram, end: sram, bandwidth: 1e9}]", "3: sram->sram.end: a link must"),
        ("name: small", "name: !!python/object/apply:os.getcwd []", "2: name: expected text"),
    ],
)
def test_one_mistake_gives_one_message(complaints, old, new, expected):
    (message,) = complaints(SMALL.replace(old, new))
    assert expected in message


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param("", "holds the fields", id="empty"),
        pytest.param("[" * 100_000, "nested more than", id="deep"),
        pytest.param("a: &a [*a]", "aliases", id="circular"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k},' * 9}]\n" for k in range(12)),
            "aliases",
            id="bomb",
        ),
        pytest.param("#" * 2**20, "at most", id="large"),
        pytest.param(codecs.BOM_UTF8 + b"name: \xe9\n", "UTF-8", id="encoding"),
    ],
)
def test_hostile_files_are_refused_quickly(complaints, content, expected):
    start = time.process_time()
    assert expected in complaints(content)[0]
    assert time.process_time() - start < 3


@pytest.mark.parametrize("what", ["no-such-chip", ".", "a\0b", None, 3])
def test_what_is_not_a_model_is_refused(what):
    with pytest.raises(AkgError, match='must be "host"'):
        hwmodels.load(what)


def test_a_unit_with_two_mistakes_is_told_of_both(complaints):
    assert len(complaints(SMALL.replace("width: 16 B, rate: 1 GHz", "rate: fast"))) == 2


def test_a_memory_may_feed_only_a_link_or_a_unit_elsewhere(read, complaints):
    leaf = SMALL + "    - {name: rom, kind: scratchpad, capacity: 1 KiB, bandwidth: 1 GB/s}\n"
    assert "17: rom: this memory feeds nothing" in complaints(leaf)[0]
    assert read(leaf + "links: [{start: rom, end: sram, bandwidth: 1 GB/s}]").links[0].start == "rom"
    assert levels(read(leaf.replace("1 GHz", "1 GHz, reads: [rom]")))["sram"].units[0].reads == ("rom",)


@pytest.mark.parametrize(
    ("typed", "meant"), [("A100", "a100"), ("ascend-910b", "ascend910b"), ("hots", "host")]
)
def test_an_unknown_name_suggests_a_built_in(typed, meant):
    with pytest.raises(AkgError, match=f'did you mean the built-in "{meant}"'):
        hwmodels.load(typed)


def test_damaged_files_load_or_give_an_akg_error(read):
    rng, refused = random.Random(0), 0
    pieces = ["", ": ", "- ", "\n", "[", "{", "}", "&a ", "*a", "? ", "<<: ", "null", "\nmemory: 1\n", "0"]
    for _ in range(300):
        at = rng.randrange(len(SMALL))
        try:
            read(SMALL[:at] + rng.choice(pieces) + SMALL[at + rng.randrange(12) :])
        except AkgError as error:
            refused += "chip.yaml" in str(error)
    assert refused > 200


def test_the_host_is_a_chain_with_one_branch_per_core():
    chip = hwmodels.load("host")
    chain = list(chip.memory.walk())
    assert chip is hwmodels.load()
    assert (chain[0].kind, chain[-1].kind, chain[-1].units[0].kind) == ("main", "registers", "vector")
    assert max(memory.count for memory in chain) == hwmodels.usable_cores() <= os.cpu_count()


def test_another_process_detects_the_same_host_without_tvm():
    code = "import sys, akgpy.hwmodels as h; print(h.load().model_dump_json(), 'tvm' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == f"{hwmodels.load().model_dump_json()} False\n"


def test_a_built_in_loads_without_the_slow_imports():
    code = "import sys, akgpy.hwmodels as h; h.load('h100'); print({'tvm', 'ml_dtypes'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def linux(root, files):
    """Eight cores of two threads each, numbered k and k + 8."""
    cpu = "sys/devices/system/cpu/cpu0"
    caches = [(1, "Data", "32K", "0,8"), (1, "Instruction", "64K", "0,8")]
    caches += [(2, "Unified", "1024K", "0,8"), (3, "Unified", "32M", "0-15")]
    for k, figures in enumerate(caches):
        names = (f"{cpu}/cache/index{k}/{name}" for name in ("level", "type", "size", "shared_cpu_list"))
        files |= dict(zip(names, figures, strict=True))
    files |= {f"{cpu}/topology/thread_siblings_list": "0,8", f"{cpu}/cpufreq/cpuinfo_max_freq": 4000000}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(("cpus", "share"), [(range(16), 2), (range(8), 1), ({0, 8}, 2)])
def test_smt_siblings_share_their_caches_and_pipes(tmp_path, cpus, share):
    found = levels(tree(processor.from_sysfs(linux(tmp_path, {}), cpus), 16, 32))
    assert (found["l2"].count, found["l2"].capacity) == (len(cpus), 2**20 // share)
    assert (found["l1"].capacity, found["l3"].capacity) == (2**15 // share, 2**25)
    assert (found["registers"].capacity, found["registers"].units[0].rate) == (512, 8e9 / share)


@pytest.mark.parametrize(
    ("entry", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "350000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": 4000, "cpu,cpuacct/cpu.cfs_period_us": 1000}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000}, 16),
    ],
)
def test_a_cgroup_quota_limits_the_cores(tmp_path, entry, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": entry}
    assert processor.from_sysfs(linux(tmp_path, files), range(16)).cores == cores


def test_a_system_that_tells_nothing_gets_estimates(tmp_path):
    found = levels(tree(processor.from_sysfs(tmp_path, range(3)), 32, 16))
    assert [found[name].source for name in ("dram", "l2", "l1")] == ["estimate"] * 3
    assert found["l2"].count == 3


def test_apple_silicon_has_a_shared_l2_and_no_l3():
    facts = {"memsize": 2**34, "cachelinesize": 128, "l1dcachesize": 2**16, "l2cachesize": 2**22}
    facts |= {"perflevel0.l1dcachesize": 2**17, "perflevel0.l2cachesize": 12 * 2**20, "perflevel0.cpusperl2": 4}
    listing = "".join(f"hw.{name}: {value}\n" for name, value in facts.items()) + "hw.targettype: J274\n"
    found = levels(tree(processor.from_sysctl(listing, 8), 32, 16))
    assert {name: memory.capacity for name, memory in found.items()} == {
        "dram": 2**34,
        "l2": 3 * 2**20,
        "l1": 2**17,
        "registers": 512,
    }
    assert found["l1"].alignment == 128


def test_escapes_of_half_characters_are_joined_or_refused(tmp_path):
    (path := tmp_path / "chip.yaml").write_text('version: 1\nextends: a100\nname: "\\ud83d\\ude00"\n')
    assert hwmodels.load(path).name == "\N{GRINNING FACE}"
    path.write_text('version: 1\nextends: a100\nname: "\\ud83d"\n')
    with pytest.raises(AkgError, match=r"chip.yaml:3: .* half a character"):
        hwmodels.load(path)
