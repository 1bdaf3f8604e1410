"""Draws the figures of `cubec bench --json` as a bar chart: python scripts/draw_benchmarks.py JSON SVG"""

import argparse
import json
import re
import textwrap
from pathlib import Path
from xml.sax.saxutils import escape

WIDTH, MARGIN = 860, 20
NAMES_END, BARS_START, BARS_LENGTH = 350, 358, 370
NAME_LETTERS = 31
BAR, BAR_PITCH, ROW_GAP = 11, 14, 9
UNITS = {"FLOP": [("TFLOP/s", 1e12), ("GFLOP/s", 1e9)], "B": [("GB/s", 1e9)]}

# The chart has its own ground, since a page's theme need not be the system's.
STYLE = """
text { font-family: system-ui, "Segoe UI", "DejaVu Sans", sans-serif; font-size: 11px; fill: #59636e }
.title { font-size: 16px } .section { font-size: 13px } .row { font-size: 12px }
.title, .section, .strong { font-weight: 600 } .title, .section, .strong, .row { fill: #1f2328 }
.ground { fill: #fff } .rule { fill: #d1d9e0 } .ours { fill: #0969da } .peer { fill: #a5afba }
@media (prefers-color-scheme: dark) {
  text { fill: #9ca5b0 } .title, .section, .strong, .row { fill: #f0f6fc }
  .ground { fill: #0d1117 } .rule { fill: #3d444d } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


class Chart:
    def __init__(self):
        self.parts, self.y = [], MARGIN

    def text(self, x, words, kind="", anchor="start"):
        place = f'x="{x:.1f}" y="{self.y + 9.5}" text-anchor="{anchor}"'
        self.parts.append(f'<text {place} class="{kind}">{escape(words)}</text>')

    def box(self, x, width, height, kind):
        self.parts.append(
            f'<rect x="{x}" y="{self.y}" width="{width:.1f}" height="{height}" class="{kind}"/>'
        )

    def header(self, figures):
        self.text(MARGIN, figures["device"] + (", at small sizes" if figures["quick"] else ""), "title")
        self.y += 22
        versions = ", ".join(map(" ".join, figures["versions"].items()))
        self.text(MARGIN, f"{versions}. Longer is faster, and each section has its own scale.")
        self.y += 16

    def section(self, section):
        rows = section["rows"]
        best = max(score["rate"] or 0 for row in rows for score in row["scores"])
        units = UNITS[rows[0]["unit"]]
        unit, factor = next((each for each in units if best >= 2 * each[1]), units[-1])
        self.y += 12
        self.text(MARGIN, section["title"], "section")
        self.text(BARS_START, unit)
        self.text(WIDTH - MARGIN, "cubec over peer", anchor="end")
        self.y += 16
        self.box(MARGIN, WIDTH - 2 * MARGIN, 1, "rule")
        self.y += ROW_GAP
        for row in rows:
            self.row(row, best, factor)
        for peer, mean in section["geometric_means"].items():
            self.text(MARGIN, f"geometric mean of {mean['rows']}", "row")
            self.text(NAMES_END, peer, anchor="end")
            self.text(WIDTH - MARGIN, f"{mean['ratio']:.2f}", "strong", "end")
            self.y += BAR_PITCH + ROW_GAP

    def row(self, row, best, factor):
        name = re.sub(r"(?<=\d)x(?=\d)", "\N{MULTIPLICATION SIGN}", row["name"])
        lines = textwrap.wrap(name, NAME_LETTERS) if len(row["scores"]) > 1 else [name]
        for place, score in enumerate(row["scores"]):
            emphasis = "" if place else "strong"
            if place < len(lines):
                self.text(MARGIN, lines[place], "row")
            self.text(NAMES_END, score["name"], emphasis, "end")
            if score["rate"]:
                length, rate = BARS_LENGTH * score["rate"] / best, score["rate"] / factor
                self.box(BARS_START, length, BAR, "peer" if place else "ours")
                self.text(BARS_START + length + 5, f"{rate:.0f}" if rate >= 100 else f"{rate:.1f}", emphasis)
            else:
                self.text(BARS_START, score["verdict"], "strong")
            if ratio := row["ratios"].get(score["name"]):
                self.text(WIDTH - MARGIN, f"{ratio:.2f}", "strong", "end")
            self.y += BAR_PITCH
        self.y += ROW_GAP

    def svg(self, title):
        size = f'width="{WIDTH}" height="{self.y + MARGIN - ROW_GAP}"'
        view = f'viewBox="0 0 {WIDTH} {self.y + MARGIN - ROW_GAP}"'
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {view} role="img">',
            f"<title>{escape(title)}</title>",
            f"<style>{STYLE}</style>",
            f'<rect {size} rx="6" class="ground"/>',
            *self.parts,
            "</svg>",
        ]
        return "\n".join(lines) + "\n"


def draw(figures):
    chart = Chart()
    chart.header(figures)
    for section in figures["sections"]:
        chart.section(section)
    return chart.svg(f"cubec's kernel library beside its peers, on {figures['device']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("svg", type=Path)
    paths = parser.parse_args()
    paths.svg.write_text(draw(json.loads(paths.json.read_bytes())), encoding="utf-8")
