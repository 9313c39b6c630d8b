"""Draws the saved enrich and filter results as one SVG: `python -m benchmarks.chart docs/performance.svg`."""

import argparse
import json
import statistics
from html import escape
from pathlib import Path

from benchmarks.environments import HOME
from benchmarks.race import rates

PANELS = {"enrich": "Filter and enrich JSON events", "filter": "Filter JSON events"}
WIDTH, ROW, BARS_START, LONGEST_BAR = 720, 26, 160, 470
# The chart brings its own background, so it is readable whichever scheme the page around it has.
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .ground { fill: #fff } .ours { fill: #c2410c } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .ground { fill: #0d1117 } .ours { fill: #fb923c } .peer { fill: #6e7681 }
}
"""


def draw(panels):
    """`panels` holds each title's rates by contender. All bars share one scale."""
    scale = LONGEST_BAR / max(rate for panel in panels.values() for rate in panel.values())
    shapes, y = [], 0
    for title, panel in panels.items():
        y += ROW + 8
        shapes.append(f'<text class="title" x="12" y="{y}">{escape(title)}: records per CPU-second</text>')
        for name, rate in sorted(panel.items(), key=lambda pair: -pair[1]):
            y += ROW
            kind, length = "ours" if name.startswith("tamis") else "peer", round(rate * scale)
            shapes += [
                f'<text x="{BARS_START - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect class="{kind}" x="{BARS_START}" y="{y - 14}" width="{length}" height="18"/>',
                f'<text x="{BARS_START + length + 6}" y="{y}">{round(rate, -3):,.0f}</text>',
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 20}" role="img">',
            "<title>Records per CPU-second, tamis and its peers</title>",
            f"<style>{STYLE}</style>",
            '<rect class="ground" width="100%" height="100%" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("svg", type=Path)
    parser.add_argument("--results", type=Path, default=HOME / "results", help="default: %(default)s")
    options = parser.parse_args()
    panels = {}
    for name, title in PANELS.items():
        saved = options.results / f"{name}.json"
        if not saved.exists():
            parser.error(f"{saved} is missing: run `python -m benchmarks {name}`")
        results = json.loads(saved.read_text())["raw"]
        panels[title] = {who: statistics.median(rates(result)) for who, result in results.items()}
    options.svg.write_text(draw(panels))


if __name__ == "__main__":
    main()
