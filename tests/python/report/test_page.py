"""What the page says, and how it behaves in a notebook."""

import json
import re

import pytest

from report.harness import element_of, mixed_model, page_of, show
from support import Graph, convert, run
from support.program import as_path


@pytest.fixture(scope="module")
def page():
    return page_of(mixed_model())


def test_it_says_what_the_json_says(tab, page):
    show(tab, page)
    fused, unfused, other = convert(mixed_model()).report["layers"]
    cards = tab.locator("details").all_text_contents()
    assert tab.inner_text("h1") == "1 of 2 recurrent layers fused"
    assert "Input size3\nHidden size4\nWeights28 " in cards[0]
    assert float(re.search(r"Measured error(\S+)", cards[0])[1]) == pytest.approx(
        fused["error"], rel=0.06
    )
    for part in ("code", "node", "message"):
        assert unfused["refusal"][part] in cards[1]
    assert "What would fix it" in cards[1]
    assert (other["recurrent"], "nothing to fuse" in cards[2]) == (False, True)


def test_it_is_self_contained_and_always_the_same(page):
    assert not re.search(r"<script|<link|<img|src=|href=|url\(|@import", page)
    assert page == page_of(mixed_model())


def test_it_changes_neither_the_model_nor_the_summary(tmp_path):
    model = as_path(mixed_model(), tmp_path)
    outcomes = []
    for report in ("r.json", "r.HTML"):
        done = run("convert", model, "-o", "out.onnx", "--report", report, cwd=tmp_path)
        outcomes.append((done.stdout, (tmp_path / "out.onnx").read_bytes()))
    assert outcomes[0] == outcomes[1]
    assert json.loads((tmp_path / "r.json").read_text())["error"] is None
    assert (tmp_path / "r.HTML").read_text().startswith("<!DOCTYPE html>")


@pytest.mark.parametrize(
    ("model", "options", "figures", "mentions"),
    [
        (b"Just some notes.", [], 0, ["not converted", "unknown-format", "torch.onnx.export"]),
        (mixed_model(), ["--outputs", "Y"], 0, ["unknown-tensor", "did you mean 'y'?"]),
        (mixed_model(), ["--target", "tflite-micro"], 1, ["not converted", "--shape x="]),
        (mixed_model(), ["--require-fused"], 2, ["Nothing was written", "wave stays a loop"]),
    ],
    ids=["unread", "misnamed", "unwritten", "unfused"],
)
def test_a_failure(tab, model, options, figures, mentions):
    assert len(show(tab, page_of(model, *options, status=1))) == figures
    for text in mentions:
        assert text in tab.inner_text("body")


def test_warnings_and_quantised_layers(tab):
    g = Graph()
    y = g.LSTM(g.input("x", ["T", 1, 64]), g.random(1, 256, 64), g.random(1, 256, 64), name="big")
    g.output("y", y, ["T", 1, 1, 64])
    options = ("--quantize", "int8", "--inputs-as-nchw", "x")
    _, after = show(tab, page_of(g.model(), *options))
    (layer,) = convert(g.model(), *options).report["quantized"]
    text = tab.inner_text("body")
    assert f"{layer['float_bytes']:,} → {layer['bytes']:,}\t{layer['error']:.2%}" in text
    assert "does not have 4 axes" in tab.inner_text(".cf-note")
    assert after.layers[0].endswith("fused: one operator")


# Rules as heavy as a notebook's, for every element that the report uses.
NOTEBOOK_STYLE = """
.output :is(h1,h2,h3,h4,p,ul,li,dl,dt,dd,b,i,sub,code,span,div,header,details,summary,table,tr,td,
    th,figure,figcaption), .output.cell table tbody tr:nth-child(odd) {
  margin: 2em; padding: 1em; width: 20%; float: left; font: 30px serif; text-align: right;
  color: red; background: yellow; border: 3px solid blue; white-space: pre-wrap }
.output :is(text, rect, path) { fill: red; stroke: blue; font-size: 30px }
"""
NEIGHBOUR = """<section><h1>a</h1><p><code>b</code></p><table><tr><td>c</table>
<details open><summary>d</summary></details><figure><svg><text>e</text></svg></figure></section>"""
_STYLES = """selector => [...document.querySelectorAll(selector)].map(element => {
  const style = getComputedStyle(element);
  return ['color', 'background-color', 'font', 'margin', 'padding', 'border', 'fill', 'stroke',
          'width', 'display', 'text-align'].map(name => style.getPropertyValue(name)).join();
})"""


def test_in_a_notebook_no_style_gets_in_or_out(tab, page):
    def styles(selector, style, output):
        tab.set_content(
            f"<!DOCTYPE html><style>{style}</style>{NEIGHBOUR}<main class='output cell'>"
        )
        tab.locator("main").evaluate("(main, html) => main.innerHTML = html", output)
        return tab.evaluate(_STYLES, selector)

    element = element_of(page)
    assert " id=" not in element  # A notebook may show several.
    assert styles("body, section *", "", element) == styles("body, section *", "", "")
    inside = "main *:not(style)"
    assert styles(inside, NOTEBOOK_STYLE, element) == styles(inside, "", element)


# Paints each text's colour over the backgrounds behind it, as the browser does.
_LOWEST_CONTRAST = """() => {
  const canvas = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
  const paint = colour => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(v => (v / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const texts = [...document.querySelectorAll('.cellfuse-report :not(style, title)')].filter(
    e => [...e.childNodes].some(n => n.nodeType == Node.TEXT_NODE && n.data.trim()));
  return Math.min(...texts.map(element => {
    const behind = [];
    for (let e = element; e; e = e.parentElement)
      behind.unshift(getComputedStyle(e).backgroundColor);
    const block = element.closest('.cf-block');
    const isNumber = element.matches('.cf-number');
    if (block) behind.push(getComputedStyle(
      isNumber ? element.previousSibling : block.querySelector('.cf-box')).fill);
    const back = behind.filter(colour => colour != 'none').map(paint).pop();
    const front = paint(getComputedStyle(element)[block ? 'fill' : 'color']);
    return Math.max(back / front, front / back);
  }));
}"""


@pytest.mark.parametrize("system", ["light", "dark"])
def test_text_stands_out_in_any_theme(tab, page, system):
    tab.emulate_media(color_scheme=system)
    themes = ["color:#212121;background:#fff", "color:#ddd;background:#111"]
    for html in [*(f"<body style='{theme}'>{element_of(page)}" for theme in themes), page]:
        tab.set_content(html)
        assert tab.evaluate(_LOWEST_CONTRAST) >= 4.5
