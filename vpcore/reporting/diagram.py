"""Lay a graph out in rows, for the page to draw."""

from collections.abc import Iterator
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
    labels = {name: ("stream", ("data", text)) for name, text in summary["streams"].items()}
    for node in summary["nodes"]:
        period = f", every {node['period']}" if node.get("period", 1) > 1 else ""
        kind = "stage" if node["kind"] == "head" and not node["target"] else node["kind"]
        shape = "x".join(map(str, node.get("shape") or ()))
        labels[node["name"]] = (kind, (node["use"], shape + period))
    links = [
        (start, end, style)
        for start, end, style in _links(summary["nodes"])
        if start in labels and end in labels
    ]
    depth = dict.fromkeys(labels, 0)
    for _ in labels:  # no path is longer than this
        for start, end, _style in links:
            depth[end] = max(depth[end], depth[start] + 1)
    linked = [name for name in depth if any(name in (start, end) for start, end, _ in links)]
    rows = [
        [name for name in linked if depth[name] == row] for row in range(max(depth.values()) + 1)
    ]
    rows = [row for row in rows if row]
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


def _links(nodes: list[dict[str, Any]]) -> Iterator[tuple[str, str, str]]:
    """Each edge's start, end and class: `"wire"`, or its prefix, such as `"last"`."""
    for node in nodes:
        for wire in (part for total in node.get("from") or () for part in total.split("+")):
            prefix, _, source = wire.rpartition(":")
            yield source.strip().partition(".")[0], node["name"], prefix.strip() or "wire"
        if node.get("drives"):
            yield node["name"], node["drives"], "wire"


def _curve(start: Box, end: Box) -> str:
    x0, y0, x1, y1 = start.x + WIDTH / 2, start.y + HEIGHT, end.x + WIDTH / 2, end.y
    # An edge that skips rows bows out, to pass beside the boxes between its ends.
    bow = 0 if y1 - y0 < STEP_Y else WIDTH * 0.8 * (1 if x1 >= x0 else -1)
    return f"M{x0},{y0} C{x0 + bow},{y0 + 24} {x1 + bow},{y1 - 24} {x1},{y1}"
