"""The per-layer table as a chart: plain SVG, so that it needs no plotting library to make or to open."""

import math
from collections.abc import Sequence
from xml.sax.saxutils import escape

from flowdet.workshop.quantising.quantise import LayerRow, int16_share

_COLOURS = {8: "#8aa4bf", 16: "#d95f02"}
_LEFT, _WIDTH, _PANEL, _GAP, _TOP = 60, 900, 130, 45, 65


def chart(rows: Sequence[LayerRow], title: str) -> str:
    panels = {
        "1 - cosine similarity, float against int8": [1 - row.cosine for row in rows],
        "Mean squared error, float against int8": [row.mse for row in rows],
    }
    if rows[0].effect is not None:
        panels["Effect on the detections of this layer alone in int8"] = [row.effect or 0 for row in rows]
    height = _TOP + len(panels) * (_PANEL + _GAP)
    wide = sum(row.bits == 16 for row in rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_LEFT + _WIDTH + 20} {height}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="22" font-size="15" font-weight="bold">{escape(title)}</text>',
        f'<text x="{_LEFT + _WIDTH}" y="22" text-anchor="end">'
        f'<tspan fill="{_COLOURS[8]}">&#9632;</tspan> {len(rows) - wide} layers of 8 bits '
        f'<tspan fill="{_COLOURS[16]}">&#9632;</tspan> {wide} of 16 bits, '
        f"with {int16_share(rows):.0%} of the multiply-adds</text>",
    ]
    for place, (name, values) in enumerate(panels.items()):
        parts += _panel(name, values, rows, _TOP + place * (_PANEL + _GAP))
    parts.append(f'<text x="{_LEFT}" y="{height - 12}">Layers, from the input to the heads</text></svg>\n')
    return "\n".join(parts)


def _panel(name: str, values: Sequence[float], rows: Sequence[LayerRow], top: int) -> list[str]:
    """Bars on a logarithmic axis."""
    powers = [math.log10(max(value, max(values) * 1e-6, 1e-30)) for value in values]
    low, high = math.ceil(min(powers)) - 1, math.ceil(max(powers))
    step = _WIDTH / len(rows)

    def level(power: float) -> float:
        return top + _PANEL * (high - power) / (high - low)

    parts = [f'<text x="{_LEFT}" y="{top - 8}" font-weight="bold">{name}</text>']
    for decade in range(low, high + 1):
        parts.append(
            f'<path d="M{_LEFT} {level(decade):.1f}h{_WIDTH}" stroke="#ddd"/>'
            f'<text x="{_LEFT - 6}" y="{level(decade) + 4:.1f}" text-anchor="end">1e{decade}</text>'
        )
    for place, (row, value, power) in enumerate(zip(rows, values, powers, strict=True)):
        parts.append(
            f'<rect x="{_LEFT + place * step:.1f}" y="{level(power):.1f}" width="{step * 0.8:.1f}" '
            f'height="{top + _PANEL - level(power):.1f}" fill="{_COLOURS[row.bits]}">'
            f"<title>{escape(row.layer)}: {value:.3g}, {row.bits} bits</title></rect>"
        )
    return parts
