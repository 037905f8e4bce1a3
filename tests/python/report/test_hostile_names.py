"""Names from a model stay text in the terminal, the JSON and the HTML."""

import json
import os
import unicodedata

import pytest

from report.harness import element_of, rnn_loop, show
from support import Graph, convert, run

NAMES = {
    "markup": b"</code></title></svg></style><script>throw 1</script><img src=x>\"'&amp;{}`$x$",
    "control": "a\x1b[2J\x1b]0;b\x07\r\n\x08\x7f\x9b\x00c".encode(),
    "bidi": "a\u202eb\u2066c\u200fd\u061ce\u2028f\U000e0041".encode(),
    "invalid": b"a\xff\xc0\xafb\xed\xa0\x80c\xe2\x82",
    "long": b"w" * 200_000,
    "wide": ("層" * 100).encode(),
}


def model_named(name):
    """`name` is in that of an input, a size, an output, both layers, and an operator."""
    blank = "@" * len(name)
    g = Graph()
    y = rnn_loop(g, g.input(f"x{blank}", [f"T{blank}", 2, 3]), 3, 4, f"good{blank}")
    r = g.random(4, 4)
    y = g.scan(
        lambda h, x: [g.Sin(h @ r + x, name=f"sin{blank}")],
        [g.random(2, 4)],
        [y],
        name=f"bad{blank}",
    )
    g.output(f"y{blank}", g.Cos(y[0], name=f"cos{blank}"), [2, 4])
    return g.model().SerializeToString().replace(blank.encode(), name)


def assert_harmless(text):
    assert not [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Zl")]


@pytest.fixture(params=NAMES)
def name(request):
    return NAMES[request.param]


@pytest.fixture
def model(name, tmp_path):
    (tmp_path / "model").write_bytes(model_named(name))
    return tmp_path / "model"


@pytest.mark.parametrize("options", [[], ["--require-fused"], ["--shape", "nope=1"]])
def test_terminal(model, options, tmp_path):
    (tmp_path / "plain").write_bytes(model_named(b"plainly_so"))
    done, plain = (run("inspect", path, *options) for path in (model, tmp_path / "plain"))
    assert done.returncode == plain.returncode == (1 if options else 0)
    text = done.stdout + done.stderr
    assert_harmless(text)
    assert text.count("\n") == (plain.stdout + plain.stderr).count("\n")
    assert len(text) < 20_000


def test_json(model, name, tmp_path):
    assert run("inspect", model, "--report", tmp_path / "r.json").returncode == 0
    text = (tmp_path / "r.json").read_bytes().decode()
    assert_harmless(text)
    assert json.loads(text)["layers"][0]["name"] == "good" + name.decode(errors="replace")


def test_names_that_are_not_utf8_are_written_as_the_summary_shows_them():
    result = convert(model_named(b"caf\xe9_au_lait"))
    assert result.session.get_inputs()[0].name == "xcaf\\xe9_au_lait"
    assert "input   xcaf\\xe9_au_lait: " in result.stdout


def test_html(tab, model, tmp_path):
    def elements(path):
        done = run("inspect", path, "--report", tmp_path / "r.html", "--require-fused")
        assert done.returncode == 1
        page = (tmp_path / "r.html").read_bytes().decode()
        assert_harmless(page)
        assert len(page) < 100_000
        # Without the page's content security policy, as in a notebook.
        show(tab, "<!DOCTYPE html>" + element_of(page))
        return tab.locator("body *").evaluate_all("all => all.map(e => e.tagName)"), done.stderr

    (tmp_path / "plain").write_bytes(model_named(b"plainly_so"))
    expected, _ = elements(tmp_path / "plain")
    found, terminal = elements(model)
    assert found == expected
    assert tab.locator("summary code").nth(1).text_content() in terminal


def test_paths_and_arguments(tmp_path):
    name = b"<b>\x1b[2J\xff\xe2\x80\xae"
    with open(os.fsencode(tmp_path) + b"/" + name, "wb") as file:
        file.write(model_named(b"plainly_so"))
    for arguments in (
        ["convert", name, "-o", name + b".onnx", "--report", "r.html"],
        ["inspect", name, "--outputs", name],
        ["inspect", name, "--opset", name],
        [name],
    ):
        done = run(*arguments, cwd=tmp_path)
        assert "<b>\\x1b[2J\\xff\\xe2\\x80\\xae" in done.stdout + done.stderr
        assert_harmless(done.stdout + done.stderr)
    page = (tmp_path / "r.html").read_bytes().decode()
    assert_harmless(page)
    assert "<b>\\x1b" not in page
