"""The README's chart, as SVG.

An image cannot know the colour of the page behind it, so there is no background, and each colour
has a contrast of about 4 to 1 against both white and near-black.
"""

from __future__ import annotations

from xml.sax.saxutils import escape

_INK, _BAR = "#737c87", "#2b7de9"
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 290, 60, 60, 38


def _text(x: float, y: float, text: str, size: int, anchor: str, *, bold: bool = False) -> str:
    style = f'font-size="{size}" text-anchor="{anchor}"' + ' font-weight="bold"' * bold
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def draw(bars: list[tuple[str, float]], python: str) -> str:
    """Draw a bar for each label and ratio. What follows " vs " in a label names the peer."""
    scale = (_WIDTH - _LEFT - _RIGHT) / max(1, *(value for _, value in bars))
    bottom, one = _TOP + _ROW * len(bars), _LEFT + scale
    summary = "; ".join(f"{label}: {value:.1f}x" for label, value in bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + 28}" '
        f'viewBox="0 0 {_WIDTH} {bottom + 28}" role="img" fill="{_INK}" '
        'font-family="Helvetica, Arial, sans-serif">',
        f"<title>sansio's speed over its peers'. {escape(summary)}</title>",
        _text(_LEFT, 22, "sansio's speed, as a multiple of its peer's", 17, "start", bold=True),
        _text(
            _LEFT,
            42,
            f"{python}, with the fast extra, on asyncio. More is better.",
            12,
            "start",
        ),
    ]
    for row, (label, value) in enumerate(bars):
        y, (name, _, peer) = _TOP + row * _ROW, label.partition(" vs ")
        parts += [
            _text(_LEFT - 12, y + (14 if peer else 21), name, 14, "end", bold=True),
            _text(_LEFT - 12, y + 29, peer and f"vs {peer}", 12, "end"),
            f'<rect x="{_LEFT}" y="{y + 5}" width="{value * scale:.1f}" height="22" rx="2" '
            f'fill="{_BAR}"/>',
            _text(
                _LEFT + max(value, 1) * scale + 8, y + 21, f"{value:.1f}x", 14, "start", bold=True
            ),
        ]
    parts += [
        f'<line x1="{one:.1f}" y1="{_TOP - 2}" x2="{one:.1f}" y2="{bottom + 4}" stroke="{_INK}" '
        'stroke-width="1.5" stroke-dasharray="4 3"/>',
        _text(one, bottom + 19, "the peer: 1x", 12, "middle"),
        "</svg>\n",
    ]
    return "\n".join(parts)
