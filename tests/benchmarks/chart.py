"""The chart in docs/performance.md."""

_LEFT, _LONGEST, _TOP, _PITCH, _BAR = 100, 440, 66, 54, 18
_SERIES = (("registry garbage-collect", "#9aa3ad"), ("lowtide gc run", "#1769aa"))


def draw(seconds):
    """SVG bars on one linear scale. `seconds` holds the stock collector's and Lowtide's, by store."""
    per_second, height = _LONGEST / max(map(max, seconds.values())), _TOP + _PITCH * len(seconds)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" style="font: 13px sans-serif">',
        f'<rect width="640" height="{height}" fill="white"/>',
        '<text x="16" y="24" font-size="15" font-weight="bold">Seconds to collect 10,000 images</text>',
    ]
    for column, (name, colour) in enumerate(_SERIES):
        x = _LEFT + 200 * column
        parts += [_bar(x, 38, 12, 12, colour), f'<text x="{x + 18}" y="49">{name}</text>']
    for row, (store, pair) in enumerate(seconds.items()):
        top = _TOP + _PITCH * row
        parts.append(f'<text x="16" y="{top + _BAR + 5}">{store}</text>')
        for line, (value, (_, colour)) in enumerate(zip(pair, _SERIES, strict=True)):
            y, width = top + line * (_BAR + 2), round(value * per_second, 1)
            label = f'<text x="{_LEFT + width + 6:.1f}" y="{y + 14}">{value:.2f} s</text>'
            parts += [_bar(_LEFT, y, width, _BAR, colour), label]
    return "\n".join([*parts, "</svg>\n"])


def _bar(x, y, width, height, colour):
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'
