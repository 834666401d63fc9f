"""Measured and predicted rates as an SVG: a colour for each series, solid where measured."""

from collections.abc import Mapping
from html import escape

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31")
_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 50, 460, 280

Series = Mapping[str, tuple[float, float]]  # at each place on the x axis: measured, and expected


def plot(title: str, x_label: str, y_label: str, expected: str, series: Mapping[str, Series]) -> str:
    places = list(dict.fromkeys(place for points in series.values() for place in points))
    top = 1.1 * max(value for points in series.values() for pair in points.values() for value in pair)
    x = {place: _LEFT + _WIDTH * (number + 0.5) / len(places) for number, place in enumerate(places)}
    bottom, legend = _TOP + _HEIGHT, _LEFT + _WIDTH + 20

    def y(value: float) -> float:
        return round(bottom - _HEIGHT * value / top, 1)

    def text(at: float, level: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{at:.0f}" y="{level:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    parts = [text(10, 20, title, "start"), text(10, _TOP - 8, y_label, "start")]
    parts += [text(_LEFT + _WIDTH / 2, bottom + 40, x_label), *(text(x[p], bottom + 18, p) for p in places)]
    step = float(f"{top / 5:.1g}")
    for value in (step * number for number in range(int(top / step) + 1)):
        parts.append(f'<path d="M{_LEFT} {y(value)}h{_WIDTH}" stroke="#ddd"/>')
        parts.append(text(_LEFT - 8, y(value) + 4, f"{value:,g}", "end"))
    for row, (name, points) in enumerate(series.items()):
        colour = _COLOURS[row % len(_COLOURS)]
        for which, dashes in enumerate(("none", "5 4")):
            line = " ".join(f"{x[place]:.0f},{y(pair[which])}" for place, pair in points.items())
            parts.append(
                f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2" '
                f'stroke-dasharray="{dashes}"/>'
            )
        parts += [
            f'<circle cx="{x[p]:.0f}" cy="{y(pair[0])}" r="4" fill="{colour}"/>' for p, pair in points.items()
        ]
        parts.append(f'<circle cx="{legend}" cy="{_TOP + 20 * row}" r="4" fill="{colour}"/>')
        parts.append(text(legend + 12, _TOP + 20 * row + 4, name, "start"))
    parts.append(text(legend - 4, _TOP + 20 * len(series) + 12, f"dashed: {expected}", "start"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{legend + 150}" height="{bottom + 55}" '
        'font-family="sans-serif" font-size="13">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
