"""The manual's commands run, and its links, codes, options and excerpts match the product."""

import contextlib
import re
import shlex
import subprocess
import sys
import tomllib

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_reader.harness import save
from support import run
from support.program import ROOT
from tensorflow_reader.harness import new_graph, v1

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(name):
    return (ROOT / name).read_text()


def blocks(page, language):
    return [code for kind, code in BLOCK.findall(page.read_text()) if kind == language]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def flags(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


@pages
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pages
def test_paths_exist(page):
    for path in re.findall(r"`((?:src|tests|include|python|examples)/[\w./-]+)`", prose(page)):
        assert (ROOT / path).exists(), path


def test_readme_leads_to_every_page():
    assert {README.parent / path for path, _ in links(README)} >= set((ROOT / "docs").glob("*.md"))


def test_every_reason_code_is_explained():
    codes = set(re.findall(r'case Reason::\w+: +return "(.*)"', text_of("src/support/result.cc")))
    section = text_of("docs/report.md").partition("## Reason codes")[2].partition("\n## ")[0]
    assert len(codes) > 20
    assert set(re.findall(r"^\| `([\w-]+)` \|", section, re.MULTILINE)) == codes


def test_every_option_is_explained():
    explained = flags(text_of("docs/usage.md") + text_of("docs/tf2onnx.md"))
    assert flags(run("convert", "--help").stdout) - {"--help"} <= explained
    offered = flags(cellfuse_command("compare", "--help"))
    assert offered - {"--help", "--signature_def"} <= flags(text_of("docs/compare.md"))


def test_every_extra_is_explained():
    extras = tomllib.loads(text_of("pyproject.toml"))["project"]["optional-dependencies"]
    section = text_of("docs/compare.md").partition("## What to install")[2].partition("\n## ")[0]
    assert set(re.findall(r"\| `(\w+)` \|$", section, re.MULTILINE)) == set(extras)


def test_excerpts_are_from_the_sources():
    sources = "".join(p.read_text() for p in (ROOT / "src").rglob("*") if p.suffix in (".h", ".cc"))
    excerpts = blocks(ROOT / "docs/extending.md", "cpp")
    assert excerpts and all(excerpt in sources for excerpt in excerpts)


def test_readme_has_the_system_packages():
    [listed] = (words[3:] for words in commands(README) if words[:2] == ["sudo", "apt-get"])
    checks = text_of("cmake/system_packages.cmake")
    needed = set(re.findall(r"^need\((\S+)", checks, re.MULTILINE))
    assert set(listed) == needed | {"g++", "python3-dev"}


def cellfuse_command(*arguments):
    """As the wheel's launcher runs it."""
    if arguments[0] == "compare":
        return python("-m", "cellfuse", *arguments)
    done = run(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(*arguments):
    line = [sys.executable, *arguments]
    return subprocess.run(line, stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with the models that the commands name."""
    folder = tmp_path_factory.mktemp("models")
    (folder / "examples").symlink_to(ROOT / "examples")
    x = keras.Input((None, 40), name="x")
    model = keras.Model(x, keras.layers.LSTM(4)(x))
    save(model, folder, "keras")
    save(model, folder, "savedmodel").rename(folder / "saved_model")
    np.savez(folder / "samples.npz", x=np.random.default_rng(0).normal(size=(8, 5, 40)))
    with new_graph() as graph:
        tf.reduce_mean(v1.placeholder(tf.float32, [None, None, 40], "x"), 1, name="logits")
    (folder / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return folder


@pytest.mark.parametrize("page", [README, ROOT / "docs/tf2onnx.md"], ids=lambda page: page.name)
def test_commands_run(page, models):
    """All but those that install: tests/python/package builds the wheel and installs it."""
    printed = ""
    with contextlib.chdir(models):
        for program, *arguments in commands(page):
            if program == "make":
                subprocess.run(["make", "-nC", ROOT, *arguments], capture_output=True, check=True)
            elif program not in ("python3", "pip", "sudo"):
                printed += {"cellfuse": cellfuse_command, "python": python}[program](*arguments)
        for code in blocks(page, "python"):
            exec(code, {})
    assert "wrote" in printed
    for shown in blocks(page, "text"):
        assert re.sub(r"error \S+", "", shown) in re.sub(r"error \S+", "", printed)


def test_flags_of_tf2onnx_do_as_the_page_says():
    section = text_of("docs/tf2onnx.md").partition("## Flags")[2].partition("## Functions")[0]
    same, ignored, refused = (
        flags("".join(re.findall(r"^\|[^|]*\|", table, re.MULTILINE)))
        for table in section.split("\nThese ")[1:]
    )
    assert len(same | ignored | refused) == 31  # All that tf2onnx 1.17 has.
    assert same | ignored <= flags(run("convert", "--help").stdout)
    for flag in refused:
        done = run("convert", "model.pb", "-o", "model.onnx", f"{flag}=tensorrt")
        assert done.returncode == 2 and f"tf2onnx's {flag} is not offered" in done.stderr
