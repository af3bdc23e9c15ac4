"""What a spec's nodes name beside their wires: targets, driven predictors, and fed-back heads."""

from collections.abc import Mapping

from vpcore.components import Head, Latent
from vpcore.errors import UserError, at, suggest
from vpcore.graph.topology import Vertex
from vpcore.signals import Signal
from vpcore.spec import NodeSpec, Spec
from vpcore.spec.schema import HeadWiring, LatentWiring


def find_node(spec: Spec, name: str, kind: str, place: str) -> NodeSpec:
    """The node of this kind and name, which a key at `place` refers to."""
    known = {node.name: node for node in spec.nodes.values() if node.kind == kind}
    if name not in known:
        raise UserError(f"{place}: there is no {kind} named {name!r}. {suggest(name, known)}")
    return known[name]


def find_drivers(spec: Spec) -> dict[str, str]:
    """The latent model of each predictor that has one."""
    drivers: dict[str, str] = {}
    for node in spec.nodes.values():
        if not isinstance(node.wiring, LatentWiring):
            continue
        place = spec.place(node.name, "drives")
        if node.wiring.drives is None:
            if issubclass(node.choice.cls, Latent):
                raise UserError(f"{place}: is missing. Name the predictor that gets its samples.")
            continue
        driven = find_node(spec, node.wiring.drives, "predictor", place)
        if not getattr(driven.choice.cls, "takes_latent", False):
            raise UserError(
                f"{place}: predictor.{driven.name} ({driven.choice.use}) takes no latent. "
                f"Use another predictor, or set latent.{node.name} = false."
            )
        rival = drivers.setdefault(driven.name, node.name)
        if rival != node.name:
            raise UserError(f"{place}: latent.{rival} drives {driven.name!r} too. Remove one.")
    return drivers


def find_target(spec: Spec, node: NodeSpec, streams: Mapping[str, Signal]) -> str | None:
    """The stream that a node forecasts, if it is a head."""
    target = node.wiring.target if isinstance(node.wiring, HeadWiring) else None
    with at(spec.place(node.name, "target")):
        if not issubclass(node.choice.cls, Head):
            if target is None:
                return None
            raise UserError(f"{node.choice.use!r} is a decoder stage, with no loss. Remove it.")
        if target is None:
            raise UserError(f"is missing. Set one of: {', '.join(streams)}.")
        if target not in streams:
            about = " ".join((spec.data.cls.__doc__ or "").split())
            without = (f"--set head.{name}=false" for name in spec.heads_without(streams))
            raise UserError(
                f"the data has no stream {target!r}. {suggest(target, streams)}\n"
                f"The data set {spec.data.use!r}: {about}\n"
                f"To train without it, add {' '.join(without)}"
            )
        role = streams[target].role
        if role != "observed":
            raise UserError(f"{target!r} is given ({role}). Forecast an observed stream.")
    return target


def find_feeds(
    spec: Spec, vertices: Mapping[str, Vertex], heads: Mapping[str, str]
) -> dict[str, str]:
    """The head that replaces each fed-back stream. `heads` has each head's target."""
    feeds: dict[str, str] = {}
    for name in spec.nodes:
        head = vertices[name].feedback
        if head is None or head == "self":
            continue
        with at(spec.place(name, "feedback")):
            if head not in heads:
                raise UserError(f"no head is named {head!r}. {suggest(head, [*heads, 'self'])}")
            if vertices[head].period != 1:
                raise UserError(f"{head!r} skips frames. Feed back a head with a period of 1.")
            if feeds.setdefault(heads[head], head) != head:
                raise UserError(f"{feeds[heads[head]]!r} already replaces {heads[head]!r}")
    return feeds
