"""Makes pages, and reads them as Chromium lays them out."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import Graph, run
from support.program import as_path


def page_of(model, *options, status=0):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(as_path(model, scratch))
        page = Path(scratch, "report.html")
        done = run("inspect", path.name, "--report", page, *options, cwd=path.parent)
        assert done.returncode == status, done.stderr
        return page.read_bytes().decode()


def element_of(page):
    """What a notebook is given."""
    return page[page.index('<div class="cellfuse-report') : page.index("</body>")]


@dataclass
class Figure:
    total: str
    blocks: list[str]  # The lines of each, joined by " | ".
    layers: list[str]  # Those that hold layers.
    arrows: set[tuple[str, str]]  # From the ends of the paths.

    def leads(self, start, end):
        """Whether arrows lead from a block that holds one text to one that holds the other."""
        reached = {b for a, b in self.arrows if start in a}
        for _ in self.blocks:
            reached |= {b for a, b in self.arrows if a in reached}
        return any(end in block for block in reached)


_READ_FIGURES = """() => [...document.querySelectorAll('figure')].map(figure => {
  const blocks = [...figure.querySelectorAll('.cf-block')];
  const textOf = b => [...b.querySelectorAll('text')].map(t => t.textContent).join(' | ');
  const blockAt = (path, length) => {
    const {x, y} = path.getPointAtLength(length).matrixTransform(path.getScreenCTM());
    return blocks.findIndex(block => {
      const box = block.querySelector('.cf-box').getBoundingClientRect();
      return x > box.left && x < box.right && y > box.top - 9 && y < box.bottom + 9;
    });
  };
  return {
    total: figure.querySelector('figcaption span').textContent,
    blocks: blocks.map(textOf),
    layers: blocks.filter(b => b.classList.contains('cf-layer')).map(textOf),
    arrows: [...figure.querySelectorAll('.cf-edge')].map(
      path => [blockAt(path, 0), blockAt(path, path.getTotalLength())]),
  };
})"""

_FIND_FLAWS = """() => {
  const flaws = [];
  if (document.documentElement.scrollWidth > innerWidth) flaws.push('the page scrolls sideways');
  for (const text of document.querySelectorAll('svg text')) {
    const own = text.getBoundingClientRect();
    const box = text.closest('.cf-block').querySelector('.cf-box').getBoundingClientRect();
    if (own.left < box.left || own.right > box.right || own.bottom > box.bottom)
      flaws.push('sticks out: ' + text.textContent);
    if (parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a < 7.5)
      flaws.push('too small: ' + text.textContent);
  }
  return flaws;
}"""


def show(tab, page):
    """The page's figures, once it is known to be legible on a desk and on a phone."""
    tab.set_content(page)
    for width in (360, 1200):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate(_FIND_FLAWS) == []
    figures = []
    for found in tab.evaluate(_READ_FIGURES):
        assert all(min(ends) >= 0 for ends in found["arrows"])
        arrows = {tuple(found["blocks"][end] for end in ends) for ends in found["arrows"]}
        figures.append(Figure(**found | {"arrows": arrows}))
    return figures


def rnn_step(g, inputs, units, activation="Tanh"):
    """h, x -> h, in four nodes."""
    w, r = g.random(inputs, units), g.random(units, units)
    return lambda h, x: g.op(activation, x @ w + h @ r)


def rnn_loop(g, x, inputs, units, name, activation="Tanh", **attributes):
    """The outputs of a Scan over x: [T,2,inputs]."""
    step = rnn_step(g, inputs, units, activation)
    start = g.random(2, units)
    return g.scan(lambda h, x: [h := step(h, x), h], [start], [x], name=name, **attributes)[1]


def mixed_model():
    """An RNN that fuses, beside it one that does not, and a running sum of both."""
    g = Graph()
    x = g.input("x", ["T", 2, 3])
    both = g.Concat(rnn_loop(g, x, 3, 4, "plain"), rnn_loop(g, x, 3, 5, "wave", "Sin"), axis=2)
    peak = g.scan(lambda top, y: [g.Max(top, y) + y], [g.random(2, 9)], [both], name="tally")[0]
    g.output("y", peak, [2, 9])
    return g.model()
