"""The oracle for planned execution, and the baseline of the benchmarks.

It runs every node at every tick of its clock, one step at a time, with no plan and no batching
over time. It shares with the core only the built modules and the noise.
"""

import torch

from vpcore.components import Gaussian
from vpcore.graph import units


def plain_rollout(graph, clip, horizon, noise, *, posterior=False, forced=None):
    """Each head's raw outputs by tick, and each latent's KL by tick."""
    return _Loop(graph, clip, horizon, noise, posterior, forced).run()


def plain_loss(graph, batch, noise, kl_weight, forced=None):
    outputs, kls = plain_rollout(
        graph, batch.streams, graph.horizon, noise, posterior=True, forced=forced
    )
    topology, loss = graph.topology, 0
    for head, stream in topology.heads.items():
        vertex, signal, scores = topology.vertices[head], graph.streams[stream], []
        for tick, output in outputs[head].items():
            if tick >= 0 or vertex.wiring.context_loss:
                truth = batch.streams[stream][:, [topology.context - 1 + tick + vertex.period]]
                scores.append(
                    graph.nodes[head]
                    .loss(units.crop(output, signal), units.to_model(truth, signal))
                    .value
                )
        loss = loss + vertex.wiring.weight * torch.cat(scores, 1).mean()
    for latent, by_tick in kls.items():
        wiring = topology.vertices[latent].wiring
        counted = torch.stack(
            [kl for tick, kl in by_tick.items() if tick >= 0 or wiring.context_loss], 1
        )
        loss = (
            loss
            + kl_weight * (counted.sum(1) if wiring.reduction == "sum" else counted.mean(1)).mean()
        )
    return loss


class _Loop:
    def __init__(self, graph, clip, horizon, noise, posterior, forced):
        self.graph, self.clip, self.horizon, self.noise = graph, clip, horizon, noise
        self.posterior, self.forced = posterior, forced
        self.topology, self.vertices = graph.topology, graph.topology.vertices
        self.rows = len(next(iter(clip.values())))
        self.states, self.truths, self.inputs = {}, {}, {}
        self.outputs = {head: {} for head in self.topology.heads}
        self.kls = {latent: {} for latent in self.topology.latents.values()}

    def run(self):
        held = {name: self.zeros(vertex) for name, vertex in self.vertices.items()}
        self.held = self.frozen = held
        end = max(self.horizon * self.vertices[head].period for head in self.topology.heads)
        for time in range(1 - self.topology.context, end):
            for name, vertex in self.vertices.items():
                if time % vertex.period == 0 and (vertex.role != "stream" or name in self.clip):
                    output = self.tick(vertex, time)
                    held[name] = self.ported(output)
                    if name in self.outputs and time < self.horizon * vertex.period:
                        self.outputs[name][time] = output
            if time == 0:
                self.frozen = dict(held)
        return self.outputs, self.kls

    def zeros(self, vertex):
        device = next(iter(self.clip.values())).device
        return {
            port: torch.zeros(self.rows, 1, *s.shape, device=device)
            for port, s in vertex.ports.items()
        }

    @staticmethod
    def ported(output):
        return (
            {**output, "": list(output.values())[-1]} if isinstance(output, dict) else {"": output}
        )

    def read(self, wire):
        return (self.frozen if wire.last else self.held)[wire.source][wire.port]

    def true(self, name, time):
        """An observed vertex on the true clip. Past its end, nothing that counts reads it."""
        vertex = self.vertices[name]
        if (name, time) not in self.truths:
            if vertex.role == "stream":
                index = min(self.topology.context - 1 + time, self.clip[name].shape[1] - 1)
                output = units.to_model(self.clip[name][:, [index]], self.graph.streams[name])
                output = (
                    units.pad(output, vertex.ports[""]) if name in self.topology.inputs else output
                )
            else:
                inputs = [
                    self.true(w.source, min(time, 0) if w.last else time)[w.port]
                    for w in vertex.wires
                ]
                output = sum(inputs) if vertex.role == "sum" else self.graph.nodes[name](*inputs)
            self.truths[name, time] = self.ported(output)
        return self.truths[name, time]

    def tick(self, vertex, time):
        name, node = vertex.name, self.graph.nodes.get(vertex.name)
        truthful = time <= 0 or not self.topology.feeds or self.forced is True
        if vertex.observed and (
            truthful or (vertex.role == "stream" and name not in self.topology.feeds)
        ):
            return self.true(name, time)
        if vertex.role == "stream":
            head = self.topology.feeds[name]
            fed = self.graph.nodes[head].readout(
                units.crop(self.held[head][""], self.graph.streams[name])
            )
            fed = units.pad(fed, vertex.ports[""])
            if self.forced is None:
                return fed
            mask = self.forced[:, time - 1].reshape(-1, *[1] * (fed.ndim - 1))
            return torch.where(mask, self.true(name, time)[""], fed)
        if vertex.role == "latent":
            return self.latent(vertex, node, time)
        if vertex.role == "direct":
            return self.direct(vertex, node, time)
        if vertex.role == "recurrent":
            latent = self.topology.latents.get(name)
            x, z = self.input(vertex, time), latent and self.held[latent][""]
            return x if vertex.wiring.bypass else self.stateful(node.advance, x, z)
        inputs = [self.read(wire) for wire in vertex.wires]
        return sum(inputs) if vertex.role == "sum" else node(*inputs)

    def stateful(self, method, *arguments):
        output, self.states[method] = method(*arguments, self.states.get(method))
        return output

    def input(self, predictor, time):
        if time > 0 and predictor.wiring.feedback == "self":
            return self.held[predictor.name][""]
        return self.read(predictor.wires[0])

    def direct(self, vertex, node, time):
        seen = self.inputs.setdefault(vertex.name, [])
        seen.append(self.read(vertex.wires[0]))
        if time < 0:
            return self.zeros(vertex)[""]
        block = node.block or self.horizon
        if time % block == 0:
            self.states[vertex.name] = node.forecast(
                torch.cat(seen[-self.topology.context :], 1), block
            )
        return self.states[vertex.name][:, [time % block]]

    def latent(self, vertex, node, time):
        driven, wire = self.vertices[vertex.wiring.drives], vertex.wires[0]
        parents = [self.held[parent][""] for parent in vertex.wiring.parents]
        prepared = self.stateful(self.graph.nodes[driven.name].prepare, self.input(driven, time))
        prior = informed = _full(self.stateful(node.prior, prepared, parents))
        if node.lookahead == "tick" and (self.posterior or time < 0):
            future = self.true(wire.source, time + vertex.period)[wire.port]
            informed = _full(self.stateful(node.posterior, future, parents))
        elif self.posterior and time < self.horizon * vertex.period:
            times = range(
                self.topology.first_tick(vertex.name),
                self.horizon * vertex.period + 1,
                vertex.period,
            )
            if vertex.name not in self.states:
                whole = torch.cat([self.true(wire.source, t)[wire.port] for t in times], 1)
                self.states[vertex.name] = node.posterior(whole, [], None)[0]
            informed = _full(part[:, [times.index(time)]] for part in self.states[vertex.name])
        if time < 0 and node.during_context == "zero":
            return self.zeros(vertex)[""]
        if time < self.horizon * vertex.period:
            self.kls[vertex.name][time] = informed.kl(prior).flatten(1).sum(1)
        source = prior if time < 0 and node.during_context == "prior" else informed
        return source.sample(self.noise.normal(vertex.name, [time], source.mean))


def _full(gaussian):
    return Gaussian(*(part.to(torch.get_default_dtype()) for part in gaussian))
