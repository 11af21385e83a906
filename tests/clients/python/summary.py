"""summary.py: turns the clients' output in this directory into NAME=VALUE lines, one for each sample.

The file `events` has the time and the kind of each handover, and then the time of the end. Beside each
writer's ROUTE.CLIENT.out is ROUTE.CLIENT.stored, with the numbers that the server had at the end.
"""

import re
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path


def longest_gap(times: list[int], start: int, end: int) -> float:
    """In seconds. A writer that never recovers is charged until the end."""
    return max(b - a for a, b in pairwise([start, *(time for time in times if start < time < end), end])) / 1000


events = [(int(time), kind) for time, kind in map(str.split, Path("events").read_text().splitlines())]
for path in sorted(Path().glob("*.out")):
    found = re.findall(r"^(\d{13}) (ok|reply|error) (.*)", path.read_text(), re.MULTILINE)
    lines = [(int(time), kind, text) for time, kind, text in found]
    if (stored := path.with_suffix(".stored")).exists():
        acknowledged = {text: time for time, kind, text in lines if kind == "ok"}
        print(f"lost={len(acknowledged.keys() - stored.read_text().split())}")
        print(f"acknowledged={len(acknowledged)}")
        for (start, event), (end, _) in pairwise(events):
            print(f"{event}.{path.stem}={longest_gap(list(acknowledged.values()), start, end)}")
    errors = [(kind, text) for time, kind, text in lines if kind != "ok" and events[0][0] < time < events[-1][0]]
    for wanted in "reply", "error":
        print(f"{wanted}.{path.stem}={sum(kind == wanted for kind, _ in errors)}")
    for (kind, text), count in Counter((kind, re.sub(r"\d+", "N", text)) for kind, text in errors).items():
        print(f"{path.stem}: {count} times {kind} {text}", file=sys.stderr)
