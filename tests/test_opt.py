"""`torch-mlir-indexing-opt` as users run it: beside the real tool, and on bad input."""

import codecs
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from torch_mlir_indexing.opt import native
from torch_mlir_indexing.opt.main import main
from torch_mlir_indexing.passes.torch_dialect import cancel_masks

TOOL = Path(__file__).parents[1] / "tools" / "torch-mlir-opt"
OURS = "--torch-lower-indexing"
PLAIN = """\
func.func @f(%a: i32) -> i32 {
  %0 = arith.addi %a, %a : i32
  %1 = arith.addi %a, %a : i32
  %2 = arith.muli %0, %1 : i32
  return %2 : i32
}
"""
PUT = """\
!x = !torch.vtensor<[5,4],f32>
!i = !torch.vtensor<[3],si64>
!v = !torch.vtensor<[3,4],f32>
func.func @put(%x: !x, %i: !i, %v: !v) -> !x {
  %no = torch.constant.bool false
  %l = torch.prim.ListConstruct %i : (!i) -> !torch.list<vtensor>
  %0 = torch.aten.index_put %x, %l, %v, %no : !x, !torch.list<vtensor>, !v, !torch.bool -> !x
  return %0 : !x
}
"""
STEPS = (b"FunctionalizeViews", b"CancelMasks", b"IndexingToTmi", b"ToPortable")
REFUSED = PUT.replace("[3,4]", "[3,2]")


class Outcome(NamedTuple):
    status: int
    out: bytes
    err: bytes


Opt = Callable[..., Outcome]


@pytest.fixture
def opt(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capfdbinary: pytest.CaptureFixture[bytes]
) -> Opt:
    """The command, in this process (the bindings then load once) and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *words: Outcome(main(words), *capfdbinary.readouterr())


def real(*words: str, stdin: bytes = b"") -> Outcome:
    done = subprocess.run([native.binary(), *words], input=stdin, capture_output=True)
    return Outcome(done.returncode, done.stdout, done.stderr)


def write(content: str | bytes, name: str = "in.mlir") -> str:
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN, "-cse --mlir-print-debuginfo"),
        (PLAIN, "-p builtin.module(func.func(cse)) --mlir-print-ir-after=cse"),
        (PLAIN, "--mlir-print-ir-after cse"),
        (PLAIN, "--emit-bytecode"),
        (PLAIN, "--no-such-flag"),
        (PLAIN, "second.mlir"),
        (PLAIN, "--version"),
        (PLAIN, "-p builtin.module(cse"),
        (PLAIN[:50], ""),
        ("", ""),
        (f"{PLAIN}// -----\nwrong\n// -----\n{PLAIN}", "--split-input-file"),
    ],
)
def test_without_our_pass_it_is_the_real_tool(opt: Opt, text: str, words: str) -> None:
    arguments = [write(text), *words.split()]
    assert opt(*arguments) == real(*arguments)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN, "-cse OURS -canonicalize --mlir-print-debuginfo"),
        (PLAIN, "OURS --mlir-print-op-generic --mlir-print-local-scope"),
        (PLAIN, "OURS --cse --emit-bytecode --emit-bytecode-version=5"),
        (PLAIN, "--cse OURS --mlir-print-ir-after=cse"),
        (PLAIN, "OURS --no-implicit-module"),
        (PLAIN[:50], "OURS"),
        ('"other.op"() : () -> ()', "OURS"),
        ('"other.op"() : () -> ()', "OURS --allow-unregistered-dialect"),
        (f"{PLAIN}// -----\nwrong\n// ----\n// -----\n{PLAIN}", "OURS --split-input-file"),
        (f"{PLAIN}// cut\n{PLAIN}", "OURS --split-input-file=//~cut --output-split-marker=//~x"),
        # The real tool cannot read math ops until something has loaded their dialect.
        (
            "func.func @f(%a: !torch.float) -> !torch.int {\n"
            "  %0 = torch.aten.ceil.float %a : !torch.float -> !torch.int\n"
            "  return %0 : !torch.int\n}",
            "--convert-torch-to-arith OURS --cse",
        ),
    ],
)
def test_our_pass_with_nothing_to_do_changes_nothing(opt: Opt, text: str, words: str) -> None:
    arguments = [write(text), *(word.replace("~", " ") for word in words.split())]
    ours = opt(*(OURS if word == "OURS" else word for word in arguments))
    theirs = real(*(word for word in arguments if word != "OURS"))
    assert (ours.status, ours.out) == (theirs.status, theirs.out)
    assert sorted(ours.err.splitlines()) == sorted(theirs.err.splitlines())


@pytest.mark.parametrize(
    ("comment", "mode", "status"),
    [
        ("expected-error @below {{undeclared}}", "all", 0),
        ("expected-error@+1 {{undeclared}}", "all", 0),
        ("expected-error-re @+1 {{of {{[[:alpha:]]+}} SSA}}", "all", 0),
        ("expected-error @+1 {{return %x}}", "all", 1),  # Only in the quoted line.
        ("expected-error @+2 {{undeclared}}", "all", 1),
        ("expected-warning @+1 {{undeclared}}", "all", 1),
        ("expected-error @unknown {{undeclared}}", "all", 1),
        ("", "all", 1),
        ("", "only-expected", 0),
        ("expected-error @+1 {{other}}", "only-expected", 1),
    ],
)
def test_verifying_agrees_with_the_real_tool(
    opt: Opt, comment: str, mode: str, status: int
) -> None:
    words = [write(f"func.func @f() {{\n// {comment}\nreturn %x : i32\n}}\n")]
    words.append(f"--verify-diagnostics={mode}")
    assert opt(*words, OURS).status == real(*words).status == status


def test_options_reach_the_pass_in_order(opt: Opt) -> None:
    write(f'--cse {OURS}="bounds=clip deterministic"\n{OURS}', "flags")
    dump = opt(write(PLAIN), "@flags", "--dump-pass-pipeline").err.decode()
    assert dump.split("\n")[1:6] == [
        "builtin.module(",
        "  cse,",
        "  torch-lower-indexing{bounds=clip deterministic=true},",
        "  torch-lower-indexing{bounds=error deterministic=false}",
        ")",
    ]
    checked, unchecked = (opt(write(PUT), f"{OURS}=bounds={b}").out for b in ("error", "unchecked"))
    assert b"tm_tensor.scatter" in unchecked
    assert len(unchecked) < len(checked)


@pytest.mark.parametrize(
    ("text", "flags", "titles"),
    [
        (PLAIN, "after-all", [b"After " + name for name in (*STEPS, b"LowerIndexing")]),
        (PLAIN, "after-all after-change", []),
        (
            PUT,
            "before=torch-lower-indexing after-all after-change",
            [
                b"Before LowerIndexing",
                *(b"After " + name for name in (*STEPS[2:], b"LowerIndexing")),
            ],
        ),
        (PUT, "after-failure", []),
        (REFUSED, "after-failure", [b"After IndexingToTmi Failed", b"After LowerIndexing Failed"]),
        (PUT, "after=torch-indexing-to-tmi", [b"After IndexingToTmi"]),
        (PUT, "after=cse", []),
    ],
)
def test_dumps(opt: Opt, text: str, flags: str, titles: list[bytes]) -> None:
    err = opt(write(text), OURS, *(f"--mlir-print-ir-{flag}" for flag in flags.split())).err
    assert [part.split(b":")[0] for part in err.split(b"// IR Dump ")[1:]] == titles


def test_dumps_of_different_steps_do_not_overwrite_each_other(opt: Opt) -> None:
    dumping = ["--mlir-print-ir-after-all", "--mlir-print-ir-tree-dir=tree"]
    assert opt(write(PLAIN), "--cse", OURS, "--cse", *dumping).status == 0
    names = [path.name for path in sorted(Path("tree").rglob("*.mlir"))]
    assert names[0] == names[-1] == "0_cse.mlir"
    assert len(names) == 3 + len(STEPS)
    assert {"0_torch-lower-indexing.mlir", "3_tmi-to-portable.mlir"} <= set(names)


def test_dumps_of_a_nested_pass_keep_its_functions_apart(opt: Opt) -> None:
    words = ["-p", "any(func.func(torch-cancel-masks))", "--mlir-print-ir-after-all"]
    two = write(PLAIN + PLAIN.replace("@f", "@g"))
    assert opt(two, *words, "--mlir-print-ir-tree-dir=tree").status == 0
    folders = sorted(path.parent.name for path in Path("tree").rglob("*.mlir"))
    assert folders == ["func_func_f", "func_func_g"]


@pytest.mark.parametrize(
    "flags",
    [
        "print-op-generic print-debuginfo",
        "print-local-scope",
        "print-skip-regions",
        "print-debuginfo pretty-debuginfo",
        "use-nameloc-as-prefix",
        "elide-elementsattrs-if-larger=2",
        "print-ir-module-scope disable-threading",
    ],
)
def test_dumps_are_printed_as_the_real_tool_prints_them(opt: Opt, flags: str) -> None:
    words = [f"--mlir-{flag}" for flag in flags.split()]
    words.append(
        write(
            "func.func @f() -> tensor<3xi8> attributes {map = affine_map<(i) -> (i)>} {\n"
            '  %0 = arith.constant dense<[1, 2, 3]> : tensor<3xi8> loc("three")\n'
            "  return %0 : tensor<3xi8>\n}"
        )
    )
    ours = opt(*words, OURS, f"--mlir-print-ir-before={OURS[2:]}").err
    theirs = real(*words, "--cse", "--mlir-print-ir-before=cse").err
    assert ours.splitlines()[1:] == theirs.splitlines()[1:] != []


def test_timing_covers_our_passes(opt: Opt) -> None:
    status, _, err = opt(write(PUT), OURS, "--mlir-timing")
    assert status == 0
    assert all(name in err for name in (*STEPS, b"LowerIndexing"))


def test_help_adds_our_pass(opt: Opt) -> None:
    out, theirs = opt("-help").out, real("--help").out
    assert out.startswith(theirs)
    assert OURS.encode() in out.removeprefix(theirs)


@pytest.mark.parametrize("name", ["in.mlir", os.fsdecode(b'-a b\\"\xc3\xa9\xff:1$.mlir')])
@pytest.mark.parametrize("words", [[], [OURS]])
def test_encodings_and_odd_names_change_nothing(opt: Opt, name: str, words: list[str]) -> None:
    def outcomes(encode: Callable[[str], bytes]) -> list[object]:
        printed = opt(*words, "--mlir-print-debuginfo", "--", write(encode(PLAIN), name))
        bytecode = opt(*words, "--emit-bytecode", "--", name).out
        broken = opt(*words, "--", write(encode(PLAIN[:50]), name))
        return [printed, real("--mlir-print-debuginfo", stdin=bytecode), broken]

    expected = outcomes(str.encode)
    assert expected[0] == real("--mlir-print-debuginfo", "--", write(PLAIN, name))
    assert outcomes(lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()) == expected
    assert outcomes(lambda text: text.encode("utf-16")) == expected


def test_line_ends_do_not_change_the_shaders(opt: Opt) -> None:
    """IREE embeds locations in them, which must not name the cleaned copy of the input."""
    tune = "--torch-tune-indexing=target=metal"
    plain = opt(write(PUT), tune)
    assert b"hal.executable.binary" in plain.out
    assert opt(write(PUT.replace("\n", "\r\n")), tune) == plain


def test_a_refusal_names_the_users_file_and_line(opt: Opt) -> None:
    name = os.fsdecode(b"caf\xe9 1.mlir")
    status, out, err = opt(write(REFUSED.replace("\n", "\r\n"), name), OURS)
    assert (status, out) == (1, b"")
    assert err.startswith(b"caf\xe9 1.mlir:7:8: error: ")
    assert err.decode(errors="replace").splitlines()[1:] == [REFUSED.splitlines()[6], "       ^"]
    located = REFUSED.replace("bool -> !x", 'bool -> !x loc("put"("model.py":41:0))')
    assert opt(write(located), OURS).err.startswith(b"model.py:41:0: error: ")


@pytest.mark.parametrize(
    ("content", "words", "message"),
    [
        (PUT[:200], [OURS], "in.mlir:6:"),
        (b"ML\xefR\x0d", [OURS], "error: "),
        (b"\x7fELF\x02\x01\x00", [], "neither MLIR text nor MLIR bytecode"),
        ("module {" * 100_000, [], "limit of 256"),
        (REFUSED, [OURS], "[3, 2]"),
        (PLAIN, [f"{OURS}=bound=clip"], "no such option 'bound'"),
        (PLAIN, [f"{OURS}=deterministic=2"], "true or false, not '2'"),
        (PLAIN, [OURS, "--canonicalize=x"], "no such option x"),
        (PLAIN, [OURS, "-p", "builtin.module(cse)"], "individual pass options"),
        (PLAIN, [OURS, "--run-reproducer"], "cannot be used with"),
        (PLAIN, ["-p", "any(torch-lower-indexing,nope)"], "'nope' does not refer to"),
        (PLAIN, ["-p", "any(torch-lower-indexing{)"], "missing closing '}'"),
        (PLAIN, ["-p", "any(torch-lower-indexing,any(cse)"], "unbalanced parentheses"),
        (PLAIN, ["-p", "any(torch-lower-indexing{} cse)"], "expected ','"),
        (PLAIN, ["-p", "func.func(torch-lower-indexing)"], "on 'builtin.module' op"),
        (PLAIN, ["-p", "any(any(arith.addi(torch-lower-indexing)))"], "IsolatedFromAbove"),
        (PLAIN, ["-p", "a(" * 5000 + "torch-lower-indexing" + ")" * 5000], "limit of 64"),
        (PLAIN, ["-p"], "requires a value"),
        (PUT, [OURS, "--tm-tensor-bufferize", OURS], "cannot read the 'bufferization' dialect"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_failure_leaves_the_output_file(
    opt: Opt, content: str | bytes, words: list[str], message: str
) -> None:
    status, out, err = opt(write(content), "-o", write("precious", "out"), *words)
    assert (status, out) == (1, b"")
    assert message in err.decode(errors="replace")
    assert Path("out").read_text() == "precious"
    assert sorted(os.listdir()) == ["in.mlir", "out"]


def test_an_output_that_cannot_be_written(opt: Opt) -> None:
    status, _, err = opt(write(PLAIN), "-o", "missing/out")
    assert status == 1
    assert err.endswith(b"cannot write output file 'missing/out': No such file or directory\n")


def test_the_input_may_be_the_output(opt: Opt) -> None:
    assert opt(write(PUT), OURS, "-o", "in.mlir") == (0, b"", b"")
    assert "tm_tensor.scatter" in Path("in.mlir").read_text()


def test_a_crash_of_the_real_tool_is_one_message(opt: Opt, monkeypatch: pytest.MonkeyPatch) -> None:
    native.pass_names()
    mock = Path(write("#!/bin/sh\necho 'Stack dump:' >&2\nkill -KILL $$\n", "torch-mlir-opt"))
    mock.chmod(0o755)
    monkeypatch.setattr(native, "binary", lambda in_iree: mock.resolve())
    status, _, err = opt(write(PLAIN), "--cse")
    assert status == 1
    assert err.startswith(b"torch-mlir-indexing-opt: error: torch-mlir-opt crashed on this input")
    assert err.count(b"\n") == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda *_: signal.raise_signal(signal.SIGKILL), b"crashed on this input"),
        (lambda *_: 1 / 0, b"failed: ZeroDivisionError"),
    ],
)
def test_a_crash_of_our_pass_is_one_message(
    opt: Opt, monkeypatch: pytest.MonkeyPatch, body: Callable[..., None], message: bytes
) -> None:
    monkeypatch.setattr(cancel_masks, "cancel_masks", body)
    status, _, err = opt(write(PLAIN), OURS, "--verify-diagnostics")
    assert status == 1
    assert err.startswith(b"torch-mlir-indexing-opt: error: torch-lower-indexing " + message)
    assert err.count(b"\n") == 1


def test_it_runs_from_path_through_a_link_without_torch(tmp_path: Path) -> None:
    (tmp_path / "torch-mlir-opt").symlink_to(TOOL)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath])
    done = subprocess.run(
        ["torch-mlir-opt", OURS, "--mlir-print-debuginfo"],
        input=PUT,
        env=os.environ | {"PATH": path, "PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "tm_tensor.scatter" in done.stdout
    assert 'loc("<stdin>":7:8)' in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert any(name.startswith("torch_mlir._mlir_libs") for name in imported)
    assert "torch" not in imported


def test_a_closed_pipe_ends_it_quietly() -> None:
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([TOOL], input=PLAIN.encode(), stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_child_and_leaves_no_files(tmp_path: Path, number: int) -> None:
    scratch, output = tmp_path / "scratch", tmp_path / "out"
    scratch.mkdir()
    output.write_text("precious")
    # More dumps than a pipe holds: the run cannot finish while we do not read them.
    with subprocess.Popen(
        [TOOL, "-o", output, "--mlir-print-ir-before-all", *["--cse"] * 3000],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdin and process.stderr
        process.stdin.write(PLAIN.encode())
        process.stdin.close()
        assert b"IR Dump" in process.stderr.readline()
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    assert (output.read_text(), list(scratch.iterdir())) == ("precious", [])
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
