"""Makes pages, and reads their data back."""

import json
import re

from cubec.cli.main import main
from tests.helpers import ROOT

SOFTMAX = ROOT / "examples" / "softmax.cube"
KERNELS = ROOT / "examples" / "in_python.py"
SAXPY = ROOT / "examples" / "saxpy.cube"

MARKUP = "</script><!--<img src=x onerror=alert(1)>{{ 7 * 7 }}"
ODD_NAME = '<b>é "q" \\ &amp;\'\t.cube'
ODD_KERNEL = f"""kernel @größe(%out: mut buffer<f32>) cube_dim(4) {{
  // {MARKUP}
  print "{MARKUP} loc(\\"x\\", 1, 2) %out"
  %i = absolute_pos
  store %out[%i], 2.5
}}
""".replace("{{ 7 * 7 }} loc", "loc")

REFUSED = "kernel @k() cube_dim(4) {\ncall @f()\n}\nfunc @f() {\n%x: f64 = cast 1: i32\n}"
"""By Metal."""


class Page:
    def __init__(self, path, file, target, *options, status=0):
        assert main(["explore", str(file), "--target", target, "-o", str(path), *options]) == status
        self.path = path
        self.html = path.read_text(encoding="utf-8")
        self.data = json.loads(re.search(r'id="data">(.*?)</script>', self.html)[1])
        self.stages = self.data["stages"]

    def stage(self, name):
        return next(stage for stage in self.stages if stage["name"] == name)

    def lines(self, stage):
        """Each line's text and place."""
        tokens, lines, places = (self.data[table] for table in ("tokens", "lines", "places"))
        return [
            ("".join(tokens[token][1:] for token in lines[line]), places[place])
            for line, place in zip(stage["lines"], stage["places"], strict=True)
        ]

    def text_from(self, stage, line):
        """What a line of the first file became."""
        return "\n".join(text for text, place in self.lines(stage) if place and place[:2] == [0, line])

    def line_of(self, words):
        """The number of the first line of the source that has them."""
        return next(place[1] for text, place in self.lines(self.stages[0]) if words in text)

    def resources(self):
        return dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", self.html.partition("</aside>")[0]))
