"""Headings, notes, tables and figures, as text for a terminal or as one self-contained page."""

import base64
import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple


class Heading(NamedTuple):
    """The title of a section."""

    text: str


class Table(NamedTuple):
    """Cells of text. The columns after the first `labels` hold numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    caption: str = ""


class Picture(NamedTuple):
    """A Matplotlib figure or the text of an SVG image, and what it shows."""

    figure: Any
    caption: str


Block = Heading | Table | Picture | str

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { border-bottom: 1px solid #d5dbe1; margin-top: 2.5rem; font-size: 1.2rem }
p { margin: .3rem 0 }
.table { display: inline-block; vertical-align: top; max-width: 100%; overflow-x: auto;
  margin: .8rem 2rem .8rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; text-align: left }
th { border-bottom: 1px solid #1c2530 }
tbody tr:nth-child(even) { background: #f3f6f9 }
.number { text-align: right; white-space: nowrap }
caption, figcaption { caption-side: bottom; text-align: left; color: #55616e; font-size: .87rem }
figure { margin: 1.2rem 0 }
img { max-width: 100%; height: auto }
</style>
</head>
<body>
<h1>{{ title }}</h1>
{% for block in blocks %}
{% if block is string %}
<p>{{ block }}</p>
{% elif block.figure is defined %}
<figure><img src="{{ embed(block.figure) }}" alt="{{ block.caption }}">
<figcaption>{{ block.caption }}</figcaption></figure>
{% elif block.header is defined %}
{% macro line(cells, tag) %}<tr>{% for cell in cells %}<{{ tag }}
{{- ' class=number' if loop.index > block.labels }}>{{ cell }}</{{ tag }}>{% endfor %}</tr>
{% endmacro %}
<div class="table"><table>
{% if block.caption %}<caption>{{ block.caption }}</caption>{% endif %}
<thead>{{ line(block.header, "th") }}</thead>
<tbody>{% for row in block.rows %}{{ line(row, "td") }}{% endfor %}</tbody>
</table></div>
{% else %}
<h2>{{ block.text }}</h2>
{% endif %}
{% endfor %}
</body>
</html>
"""


def as_html(title: str, blocks: Iterable[Block]) -> str:
    """Return a page that needs no other file. All text is escaped."""
    import jinja2

    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(_PAGE)
    return template.render(title=title, blocks=blocks, embed=_embed)


def as_text(blocks: Iterable[Block]) -> str:
    """Return all but the pictures."""
    import rich.box
    import rich.console
    import rich.table

    text = io.StringIO()
    plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
    console = rich.console.Console(file=text, width=120, force_jupyter=False, **plain)
    for block in blocks:
        if isinstance(block, Heading):
            console.print(f"\n{block.text}")
        elif isinstance(block, Table):
            caption = block.caption and f"  {block.caption}"
            table = rich.table.Table(
                box=rich.box.SIMPLE_HEAD, caption=caption, caption_justify="left"
            )
            for place, name in enumerate(block.header):
                side: Any = "left" if place < block.labels else "right"
                table.add_column(name, justify=side, overflow="fold")
            for row in block.rows:
                table.add_row(*row)
            console.print(table)
        elif isinstance(block, str):
            console.print(block)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _embed(figure: Any) -> str:
    if isinstance(figure, str):
        return "data:image/svg+xml;base64," + base64.b64encode(figure.encode()).decode()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
