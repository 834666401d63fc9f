"""Precision-recall curves as one SVG, which needs no plotting library and opens in any browser."""

from html import escape

from flowdet.workshop.evaluation.scoring import Scores

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#7b4fa3")
_LEFT, _TOP, _SIDE, _ROW = 60, 50, 400, 22


def curves_svg(scores: Scores) -> str:
    curves = {f"{name} {scores.classes[name]['ap50']:.3f}": curve for name, curve in scores.curves.items()}
    mean = [sum(column) / len(column) for column in zip(*curves.values(), strict=True)]
    right, bottom = _LEFT + _SIDE, _TOP + _SIDE
    parts = [
        _text(_LEFT, 30, f"Precision and recall at IoU 0.5, {len(scores.frames)} frames", 'font-size="16"'),
        _text(_LEFT + _SIDE / 2, bottom + 40, "recall", 'text-anchor="middle"'),
        _text(-_TOP - _SIDE / 2, 20, "precision", 'text-anchor="middle" transform="rotate(-90)"'),
    ]
    for step in range(6):
        x, y = _LEFT + _SIDE * step / 5, bottom - _SIDE * step / 5
        parts += [
            f'<path d="M{x} {_TOP}V{bottom}M{_LEFT} {y}H{right}" stroke="#ddd"/>',
            _text(x, bottom + 18, f"{step / 5:.1f}", 'text-anchor="middle"'),
            _text(_LEFT - 8, y + 4, f"{step / 5:.1f}", 'text-anchor="end"'),
        ]
    for row, (title, curve) in enumerate([(f"all classes {scores.map50:.3f}", mean), *curves.items()]):
        lap, colour = divmod(row - 1, len(_COLOURS))
        dashes = f' stroke-dasharray="{2 + 2 * lap} 3"' if lap > 0 else ""
        pen = (
            f'stroke="{_COLOURS[colour]}" stroke-width="2"{dashes}'
            if row
            else 'stroke="#222" stroke-width="3"'
        )
        points = " ".join(
            f"{_LEFT + _SIDE * n / 100:.0f},{bottom - _SIDE * p:.1f}" for n, p in enumerate(curve)
        )
        y = _TOP + 10 + row * _ROW
        parts += [
            f'<polyline points="{points}" fill="none" {pen}/>',
            f'<path d="M{right + 20} {y}h24" {pen}/>',
            _text(right + 52, y + 4, title),
        ]
    width, height = right + 260, max(bottom + 55, _TOP + (len(curves) + 2) * _ROW)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif"'
        f' font-size="13">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x}" y="{y}" {more}>{escape("".join(filter(str.isprintable, text)))}</text>'
