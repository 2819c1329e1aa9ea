"""Charts as SVG."""

from html import escape
from itertools import cycle

_LABELS, _BARS, _ROW = 230, 380, 26
_COLOURS = ("#1769aa", "#c2570c", "#2e7d32", "#6a1b9a")


def bar_chart(title: str, values: dict[str, float]) -> str:
    width, height = _LABELS + _BARS + 60, _ROW * (len(values) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"',
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="100%" height="100%" fill="white"/><text x="{_LABELS}" y="20">{escape(title)}</text>',
    ]
    for row, (name, value) in enumerate(sorted(values.items(), key=lambda item: item[1]), 2):
        y, length = row * _ROW, round(_BARS * value / max(values.values()))
        colour = "#1769aa" if name.startswith("handrail") else "#a8b0b8"
        parts += [
            f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{y - 14}" width="{length}" height="18" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 6}" y="{y}">{value:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def line_chart(title: str, lines: dict[str, dict[int, float]]) -> str:
    """Shares from 0 to 1. The counts along the bottom are evenly spaced, whatever their values."""
    counts = sorted({count for line in lines.values() for count in line})
    across = {count: 80 + 110 * place for place, count in enumerate(counts)}
    right = max(across.values()) + 30

    def height(share: float) -> int:
        return round(280 - 240 * share)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right + 20}" height="310"',
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="100%" height="100%" fill="white"/><text x="50" y="20">{escape(title)}</text>',
        *(f'<text x="{x}" y="300" text-anchor="middle">{count:,}</text>' for count, x in across.items()),
    ]
    for share in (step / 5 for step in range(6)):
        parts.append(f'<path d="M50 {height(share)}H{right}" stroke="#dde1e5"/>')
        parts.append(f'<text x="42" y="{height(share) + 4}" text-anchor="end">{share:.1f}</text>')
    for row, ((name, line), colour) in enumerate(zip(lines.items(), cycle(_COLOURS))):
        points = [(across[count], height(share)) for count, share in sorted(line.items())]
        path = " ".join(f"{x},{y}" for x, y in points)
        parts += [
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>',
            *(f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>' for x, y in points),
            f'<text x="{right}" y="{156 + 18 * row}" text-anchor="end" fill="{colour}">{escape(name)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
