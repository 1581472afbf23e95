"""The compiler's process, its cache, and the runtime under load."""

import gc
import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import torch_mlir_indexing as tmi
from torch_mlir_indexing import versions
from torch_mlir_indexing.compiler import client

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
NEGATE = """func.func @f(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %0 = torch.aten.neg %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}"""


def count(x, index):
    x[index] += 1
    return x[index]


def count_args():
    return torch.zeros(4), torch.tensor([1])


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TMI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "programs"


def command(tmp_path, *flags):
    (tmp_path / "in.mlir").write_text(NEGATE)
    start = [sys.executable, "-m", "torch_mlir_indexing.commands", "compile", "--target=cpu"]
    return [*start, tmp_path / "in.mlir", *flags]


def linker(tmp_path, script):
    """A flag that has IREE run this shell script in the middle of a compile."""
    path = tmp_path / "linker"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return f"--iree-llvmcpu-embedded-linker-path={path}"


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_crash_becomes_an_error_with_a_reproducer(tmp_path, empty_cache):
    # The compiler has a process group of its own. The signal is one that has no handler there:
    # a SIGSEGV from outside does not always end the process before the compile ends.
    flag = linker(tmp_path, "kill -ALRM 0")
    with pytest.raises(tmi.CompileError, match=r"crashed \(SIGALRM\) while generating") as caught:
        tmi.compile(count, count_args(), "cpu", flags=[flag])
    reproducer = Path(caught.value.reproducer)
    again = [sys.executable, "-m", "torch_mlir_indexing.compiler.worker", reproducer]
    repeated = subprocess.run(again, capture_output=True, start_new_session=True)
    assert repeated.returncode == -signal.SIGALRM
    reproducer.unlink()


@on_linux
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_compile_leaves_no_process(tmp_path, empty_cache, how):
    note = tmp_path / "pid"
    flag = linker(tmp_path, f"echo $$ > {note}.new; mv {note}.new {note}; exec sleep 100")
    parent = subprocess.Popen(
        command(tmp_path, f"--flag={flag}", "-o", tmp_path / "out"),
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_until(note.exists)
    children = [int(note.read_text()), os.getpgid(int(note.read_text()))]
    parent.send_signal(how)
    assert parent.communicate()[1] == b""
    wait_until(lambda: not any(map(is_running, children)))
    assert not (tmp_path / "out").exists() and not list(empty_cache.glob("*"))


def test_the_cache(empty_cache, monkeypatch):
    runs, run = [], client._run_worker
    monkeypatch.setattr(client, "_run_worker", lambda job, _: runs.append(job) or run(job, None))

    def compiles(**options):
        before = len(runs)
        assert tmi.compile(count, count_args(), "cpu", **options)(*count_args()).item() == 1
        return len(runs) - before

    assert [compiles(), compiles()] == [1, 0]
    (entry,) = empty_cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [compiles(), compiles(), compiles(bounds="clip")] == [1, 0, 1]


def test_two_processes_fill_one_cache(tmp_path, empty_cache):
    commands = [command(tmp_path, "-o", tmp_path / name) for name in "ab"]
    assert [child.wait() for child in list(map(subprocess.Popen, commands))] == [0, 0]
    assert len(list(empty_cache.iterdir())) == 1
    assert [tmi.load(tmp_path / name)(torch.ones(2)).sum() for name in "ab"] == [-2, -2]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(tmp_path, empty_cache, monkeypatch, capsys, is_terminal):
    monkeypatch.setattr(client, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    (tmp_path / "in.mlir").write_text(NEGATE)
    tmi.compile(tmp_path / "in.mlir", target="cpu")
    assert ("compiling for cpu: " in capsys.readouterr().err) == is_terminal


def test_an_untested_version_warns_once(monkeypatch):
    monkeypatch.setattr(versions, "installed", lambda name: "2.130.1")
    monkeypatch.setattr(versions, "_warned", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            tmi.compile(count, count_args(), "cpu")
    (warning,) = [w for w in caught if "has not been tested" in str(w.message)]
    assert "torch 2.130.1" in str(warning.message)


def test_threads_share_a_program(target):
    program = tmi.compile(count, count_args(), target)

    def work(place):
        x, index = torch.zeros(4), torch.tensor([place])
        if place < 4:
            return [program(x, index).item() for _ in range(100)][-1]
        for _ in range(100):
            with pytest.raises(IndexError):
                program(x, index)
        return x.sum().item()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [0, 4, 3])) == [100, 0, 100]


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@on_linux
def test_calls_leak_nothing(target, long):
    program, (x, index) = tmi.compile(count, count_args(), target), count_args()
    # A call on Mesa's software Vulkan takes milliseconds.
    calls = 100_000 if long and target != "vulkan" else 20_000 if target == "cpu" else 100
    sizes = []
    for round_ in (50, calls):
        for n in range(round_):
            result = program(x, index.clone())
            if n % 100 == 0:
                with pytest.raises(IndexError):
                    program(x, index + 9)
        sizes.append(resident_bytes())
    assert result.item() == 50 + calls
    assert sizes[1] - sizes[0] < 2 << 20


@on_linux
@pytest.mark.long
def test_results_of_many_sizes_do_not_pile_up():
    sizes = (None, {0: torch.export.Dim("n")})
    x, index = torch.ones(2, 1 << 18), torch.zeros(160, dtype=torch.int64)
    program = tmi.compile(lambda x, i: x[i], (x, index), "cpu", sizes)
    before = resident_bytes()
    for n in range(120, 160):  # 5.5 GiB in all.
        assert program(x, index[:n])[-1, -1] == 1
    assert resident_bytes() - before < 2 << 30


def test_a_threaded_result_outlives_its_program():
    x, index = torch.arange(4.0)[:, None].repeat(1, 1 << 16), torch.tensor([3, 1])
    program = tmi.compile(lambda x, i: x[i], (x, index), "cpu")
    results = [program.enqueue(x, index - n) for n in range(2)]
    program.wait()
    del program
    gc.collect()
    assert [result.mean(1).tolist() for result in results] == [[3, 1], [2, 0]]


@pytest.mark.parametrize(
    "target",
    ["cpu", "vulkan", "cuda", "metal", pytest.param("metal-emulated", marks=pytest.mark.long)],
    indirect=True,
)
def test_results_outlive_programs_and_the_process_exits_cleanly(target, tmp_path):
    tmi.compile(count, count_args(), target).save(tmp_path / "count.vmfb")
    script = f"""
import gc, torch, torch_mlir_indexing as tmi
x, index = tmi.to_device(torch.zeros(4), {target!r}), torch.tensor([1])
results = [tmi.load("count.vmfb")(x, index) for _ in range(100)]
gc.collect()
print(sum(result.cpu().item() for result in results))
tmi.load("count.vmfb").enqueue(x, index)
kept = tmi.load("count.vmfb")
kept.enqueue(x, index)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (run.stdout, run.stderr, run.returncode) == (b"5050.0\n", b"", 0)
