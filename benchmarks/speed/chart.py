"""The ratios as a bar chart in SVG, legible on light and dark pages."""

from html import escape
from statistics import median

_LEFT, _UNIT, _ROW = 260, 150, 30
_CAPTION = "llama-server at its best = 1"


def chart(ratios: dict[str, list[float]]) -> str:
    width, height = _LEFT + _UNIT * max(map(max, ratios.values())) + 70, _ROW * len(ratios) + 40
    shapes = []
    for row, (job, values) in enumerate(ratios.items()):
        y, (low, middle, high) = _ROW * row + 20, (_LEFT + _UNIT * f(values) for f in (min, median, max))
        shapes += [
            f'<text x="{_LEFT - 10}" y="{y + 5}" text-anchor="end">{escape(job)}</text>',
            f'<rect x="{_LEFT}" y="{y - 10}" width="{middle - _LEFT:.0f}" height="20" fill="#8cb8e8"/>',
            f'<path d="M{low:.0f} {y}H{high:.0f}" stroke="#222"/>',
            f'<text x="{high + 8:.0f}" y="{y + 5}">{median(values):.2f}</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}"',
            '     font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            f'<path d="M{_LEFT + _UNIT} 4V{height - 30}" stroke="#c33" stroke-dasharray="4"/>',
            f'<text x="{_LEFT + _UNIT}" y="{height - 12}" text-anchor="middle">{_CAPTION}</text>',
            "</svg>\n",
        ]
    )
