"""HTML from plain results: a fragment for notebooks, and a page that needs no other file."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from credo.results.diagnostics import Diagnostics
from credo.results.labels import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Even if some text escaped its escaping, the page could run nothing and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 60rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin-top: 2rem }
section { overflow-x: auto } pre { white-space: pre-wrap; font-size: 13px }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #e4e4e4 } th { border-color: #888 }
figure { margin: 1rem 0; break-inside: avoid } img { max-width: 100% }
figcaption, footer, .caption { color: #555; font-size: 13px } footer { margin-top: 2rem }
details { margin: .6rem 0 } summary { cursor: pointer; font-weight: 600 }
"""


def verdict_html(diagnostics: Diagnostics) -> str:
    first, *rest = (escape(printable(line.strip())) for line in str(diagnostics).split("\n"))
    colour = "#009e73" if diagnostics.ok else "#d55e00"
    style = f"border-left:5px solid {colour};background:{colour}18;padding:.5em 1em;margin:.5em 0"
    lines = "<br>".join([f"<strong>{first}</strong>", *rest])
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{lines}</div>'


def figure_html(figure: Figure, caption: str) -> str:
    """The browser sets the text, so labels show in any script that it has a font for."""
    import matplotlib

    from credo.plots.canvas import quiet_glyphs

    image = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), quiet_glyphs():
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    caption = escape(caption)
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )


def caption_html(text: str) -> str:
    return f'<p class="caption">{escape(printable(text))}</p>'


def folded(heading: str, html: str) -> str:
    return f"<details><summary>{escape(heading)}</summary>\n{html}</details>"


def page(title: str, lead: str, sections: Sequence[tuple[str, str]], footer: str) -> str:
    """`lead` and the body of each (heading, body) are HTML already."""
    title = escape(printable(title))
    body = "\n".join(f"<section><h2>{escape(h)}</h2>\n{html}</section>" for h, html in sections)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{title}</h1>
{lead}
{body}
<footer>{escape(footer)}</footer>
</body>
</html>
"""
