"""Help, silence, colour and suggestions."""

import contextlib
import os
import re
import shlex
import subprocess

import pytest

from report.harness import mixed_model
from support import PROGRAM, Graph, expect_refusal, run
from support.program import ROOT, as_path


@pytest.fixture
def model(tmp_path):
    return as_path(mixed_model(), tmp_path)


@pytest.mark.parametrize("command", ["", "convert", "inspect", "ops"])
def test_the_examples_in_the_help_are_valid(command, tmp_path):
    text = run(*command.split(), "--help").stdout
    examples = re.findall(r"^  cellfuse (.*)", text, re.MULTILINE)
    assert len(examples) >= 2
    for example in examples:
        assert example.startswith(command)
        done = run(*shlex.split(example), cwd=tmp_path)
        assert done.returncode == 0 or "error [io]" in done.stderr  # Only the model is missing.


def test_the_manual_has_every_option():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    options = set(re.findall(r"--[a-z][\w-]+", run("convert", "--help").stdout))
    assert [option for option in options if option not in manual] == []


def test_version():
    assert re.fullmatch(r"cellfuse \d+\.\d+\.\d+\n", run("--version").stdout)


def test_quiet_leaves_warnings_and_errors(model, tmp_path):
    done = run("convert", model, "-o", tmp_path / "out.onnx", "--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (tmp_path / "out.onnx").exists()
    done = run("inspect", model, "-q", "--inputs-as-nchw", "x")
    assert (done.stdout, "warning" in done.stderr) == ("", True)
    assert "error" in run("inspect", model, "-q", "--require-fused").stderr


def on_terminal(arguments, stream, **variables):
    """What is shown when that stream alone is a terminal, and what the other gets."""
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"}
    ours, theirs = os.openpty()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: theirs}
    done = subprocess.run(
        [PROGRAM, *arguments], env=environment | {"TERM": "xterm"} | variables, **streams
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # How a terminal ends.
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    return shown.decode().replace("\r\n", "\n"), (done.stdout or done.stderr or b"").decode()


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_colour_is_only_on_a_terminal(model, stream):
    colour = re.compile(r"\x1b\[[\d;]+m")
    arguments = ["inspect", model, "--inputs-as-nchw", "x", "--verbose"]
    plain = getattr(run(*arguments), stream)
    shown, piped = on_terminal(arguments, stream)
    assert (shown != plain, colour.sub("", shown)) == (True, plain)
    assert (bool(piped), "\x1b" in piped) == (True, False)
    assert on_terminal(arguments, stream, NO_COLOR="")[0] == shown
    assert on_terminal(arguments, stream, NO_COLOR="1")[0] == plain
    assert on_terminal(arguments, stream, TERM="dumb")[0] == plain


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        ("covnert model", "did you mean 'convert'?"),
        ("--verison", "did you mean '--version'?"),
        ("model", "cellfuse convert model -o"),
        ("convert model out.onnx", "after -o"),
        ("inspect model -o out.onnx", "convert does"),
        ("inspect model --ouputs=y", "did you mean '--outputs'?"),
        ("inspect --require_fused model", "did you mean '--require-fused'?"),
        ("inspect model --target TFLite", "did you mean 'tflite'?"),
    ],
)
def test_slips_on_the_command_line(model, arguments, mention):
    done = run(*arguments.split(), cwd=model.parent)
    assert (done.returncode, mention in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("option", "typed", "meant"),
    [
        ("--inputs", "featrues", "features"),
        ("--shape", "Features=1,2,2,3", "features"),
        ("--inputs-as-nchw", "feature", "features"),
        ("--outputs", "logit", "head/logits"),
        ("--outputs-as-nchw", "head/logts", "head/logits"),
    ],
)
def test_misspelled_tensors(option, typed, meant):
    g = Graph()
    g.output("head/logits", g.Tanh(g.input("features", [1, 2, 2, 3])), [1, 2, 2, 3])
    expect_refusal(g.model(), "unknown-tensor", option, typed, mentions=f"did you mean '{meant}'?")
