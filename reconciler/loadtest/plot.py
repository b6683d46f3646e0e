"""An SVG with one panel of bars for each scenario. Every panel has its own linear scale, from zero."""

from collections.abc import Mapping

from reconciler.loadtest.catalogue import SCENARIOS, Side
from reconciler.loadtest.results import Results, number

_COLOURS = {Side.LOCKSTEP: "#0072b2", Side.FLOOR: "#999999", Side.PEER: "#d55e00", Side.TUNED: "#e69f00"}
_WIDTH, _MARGIN, _BARS_FROM, _BARS_WIDTH, _ROW = 760, 16, 110, 540, 20


def plot(results: Results) -> str:
    shapes, top = [], _MARGIN
    for scenario in SCENARIOS:
        if not (scenario.headline and (sides := results.sides(scenario.name))):
            continue
        spreads = {side: results.spread(scenario.name, side, scenario.headline) for side in sides}
        scale = _BARS_WIDTH / (max((spread.high for spread in spreads.values() if spread), default=0) or 1)
        shapes.append(_text(_MARGIN, top, f"{scenario.name}: {scenario.headline}", {"font-weight": "bold"}))
        for side, spread in spreads.items():
            top += _ROW
            shapes.append(_text(_MARGIN, top, side))
            if spread is None:
                shapes.append(_text(_BARS_FROM, top, results.of(scenario.name, side)[0].ending))
                continue
            low, high = _BARS_FROM + spread.low * scale, _BARS_FROM + spread.high * scale
            shapes += [
                f'<rect x="{_BARS_FROM}" y="{top}" width="{spread.median * scale:.1f}" height="14" '
                f'fill="{_COLOURS[side]}"/>',
                f'<path d="M{low:.1f} {top + 7}H{high:.1f}" stroke="#000"/>',
                _text(high + 6, top, number(spread.median)),
            ]
        top += 2 * _ROW
    shapes.append(_text(_MARGIN, top, "Shorter is better. A bar is the median over repeats, a line their range."))
    head = f'width="{_WIDTH}" height="{top + 2 * _MARGIN}" font-family="sans-serif" font-size="13"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {head}>', background, *shapes, "</svg>\n"])


def _text(left: float, top: float, words: str, style: Mapping[str, str] | None = None) -> str:
    attributes = "".join(f' {name}="{value}"' for name, value in (style or {}).items())
    return f'<text x="{left:.1f}" y="{top + 12}"{attributes}>{words}</text>'
