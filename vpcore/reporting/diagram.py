"""Lay a graph out in rows, for the page to draw."""

import re
from typing import Any, NamedTuple

WIDTH, HEIGHT, STEP_X, STEP_Y = 150, 50, 176, 78


class Box(NamedTuple):
    """A stream or a node."""

    x: float
    y: float
    kind: str
    name: str
    lines: tuple[str, str]


class Diagram(NamedTuple):
    """Boxes, and edges as SVG path data with a class."""

    width: float
    height: float
    boxes: list[Box]
    edges: list[tuple[str, str]]


def lay_out(summary: dict[str, Any]) -> Diagram:
    """Each node goes one row below the lowest one that it reads."""
    links: list[tuple[str, str, str]] = []
    labels = {name: ("stream", ("data", text)) for name, text in summary["streams"].items()}
    depth = dict.fromkeys(labels, 0)
    for node in summary["nodes"]:
        for wire in re.split(r"\+", "+".join(node["from"])):
            source = wire.strip().removeprefix("last:").strip().partition(".")[0]
            links.append((source, node["name"], "last" if "last:" in wire else "wire"))
        if node["drives"]:
            links.append((node["name"], node["drives"], "wire"))
        depth[node["name"]] = 1 + max(
            depth[start] for start, end, _ in links if end == node["name"]
        )
        clock = f", every {node['period']}" if node["period"] > 1 else ""
        kind = "stage" if node["kind"] == "head" and not node["target"] else node["kind"]
        labels[node["name"]] = (kind, (node["use"], "x".join(map(str, node["shape"])) + clock))
    linked = [name for name in depth if any(name in link[:2] for link in links)]
    rows = [
        [name for name in linked if depth[name] == row] for row in range(max(depth.values()) + 1)
    ]
    width = STEP_X * max(map(len, rows)) + STEP_X // 2
    boxes = {}
    for y, row in enumerate(rows):
        for x, name in enumerate(row):
            left = (width - WIDTH) / 2 + (x - (len(row) - 1) / 2) * STEP_X
            boxes[name] = Box(left, 4 + y * STEP_Y, labels[name][0], name, labels[name][1])
    edges = [
        (_curve(boxes[start], boxes[end]), style) for start, end, style in dict.fromkeys(links)
    ]
    return Diagram(width, len(rows) * STEP_Y - 20, list(boxes.values()), edges)


def _curve(start: Box, end: Box) -> str:
    x0, y0, x1, y1 = start.x + WIDTH / 2, start.y + HEIGHT, end.x + WIDTH / 2, end.y
    # An edge that skips rows bows out, to pass beside the boxes between its ends.
    bow = 0 if y1 - y0 < STEP_Y else WIDTH * 0.8 * (1 if x1 >= x0 else -1)
    return f"M{x0},{y0} C{x0 + bow},{y0 + 24} {x1 + bow},{y1 - 24} {x1},{y1}"
