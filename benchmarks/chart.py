"""A bar chart as SVG."""

from html import escape

_LABELS, _BARS, _ROW = 230, 380, 26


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
