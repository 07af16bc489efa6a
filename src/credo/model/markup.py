"""A model as an HTML table, and the tables that other views are made of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from credo.model.joint import Declaration, Joint

_ROLES = {"Input": "input", "Unknown": "unknown", "Outcome": "outcome", "Derived": "derived"}


def html_table(titles: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Every cell is escaped. Columns after the first `text_columns` hold numbers."""

    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ["left" if at < text_columns else "right" for at in range(len(cells))]
        parts = (
            f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    head, body = line("th", titles), "\n".join(line("td", row) for row in rows)
    # Notebooks typeset whatever stands between dollar signs, except inside these classes.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<table class="{classes}"><thead>{head}</thead><tbody>\n{body}\n</tbody></table>'


def model_html(joint: Joint) -> str:
    return html_table(["name", "role", "shape", "distribution"], map(_row, joint.declarations), 4)


def _row(declared: Declaration) -> list[str]:
    dist = declared.distribution
    role = _ROLES.get(type(declared).__name__) or f"{getattr(declared, 'role', '')} factor"
    pairs = zip(declared.dims, declared.shape, strict=True)
    shape = " × ".join(f"{n} ({dim})" if dim else str(n) for dim, n in pairs)
    return [declared.name, role, shape, "" if dist is None else repr(dist)]
