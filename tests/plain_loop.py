"""The oracle for planned execution, and the baseline of the benchmarks.

It runs every node at every tick of its clock, one step at a time and one sample at a time, with no
plan and no batching over time. It shares with the core only the built modules and the noise.
"""

import attrs
import torch

from vpcore.components import EnsembleMetric, Gaussian
from vpcore.graph import units


def plain_rollout(graph, clip, horizon, noise, *, training=False, forced=None):
    """Each head's raw outputs by tick, and each latent's KL by tick."""
    return _Loop(graph, clip, horizon, noise, training, forced).run()


def plain_loss(spec, graph, batch, noise, kl_weight, forced=None, samples=1):
    noises = [_Sample(noise, index) for index in range(samples)] if samples > 1 else [noise]
    loops = [_Loop(graph, batch.streams, graph.horizon, own, True, forced) for own in noises]
    runs, topology = [loop.run() for loop in loops], graph.topology
    own_losses = [torch.cat(values, 1) for loop in loops for values in loop.own_losses.values()]
    loss = sum(values.mean() for values in own_losses) / samples
    for head, stream in topology.heads.items():
        wiring, signal, scores = spec.nodes[head].wiring, graph.streams[stream], []
        for tick in runs[0][0][head]:
            if tick >= 0 or wiring.context_loss:
                index = topology.context - 1 + tick + topology.vertices[head].period
                truth = units.to_model(batch.streams[stream][:, [index]], signal)
                outputs = [units.crop(outputs[head][tick], signal) for outputs, _ in runs]
                scores.append(_head_loss(spec, graph.nodes[head], wiring, outputs, truth))
        loss = loss + wiring.weight * torch.cat(scores, 1).mean()
    for _, kls in runs:
        for latent, by_tick in kls.items():
            wiring = spec.nodes[latent].wiring
            counted = torch.stack([x for t, x in by_tick.items() if t >= 0 or wiring.context_loss])
            kl = counted.sum(0) if wiring.reduction == "sum" else counted.mean(0)
            loss = loss + kl_weight * kl.mean() / samples
    return loss


@attrs.frozen
class _Sample:
    """The samples of a clip share the noise inside the context."""

    noise: object
    index: int

    def normal(self, node, ticks, like):
        own = self.noise if ticks[0] < 0 else self.noise.samples(self.index, 1)
        return own.normal(node, ticks, like)


def _head_loss(spec, head, wiring, outputs, truth):
    if not wiring.loss:
        return sum(head.loss(output, truth).value for output in outputs) / len(outputs)
    samples, truth, signal = (
        torch.stack(list(map(head.readout, outputs))),
        head.expected(truth),
        head.result,
    )
    if wiring.loss_units == "data":
        samples, truth = units.to_scored(samples, signal), units.to_scored(truth, signal)
    else:
        signal = attrs.evolve(signal, range=None, variables=())
    total = 0
    for name, factor in wiring.loss.items():
        metric = spec.metrics[name].cls(spec.metrics[name].options, signal)
        target = metric.prepare(truth)
        if isinstance(metric, EnsembleMetric):
            value = metric.score_ensemble(samples, target).value
        else:
            value = sum(metric.score(x, target).value for x in samples) / len(samples)
        total = total + (-factor if metric.higher_is_better else factor) * value
    return total


class _Loop:
    def __init__(self, graph, clip, horizon, noise, training, forced):
        self.graph, self.clip, self.horizon, self.noise = graph, clip, horizon, noise
        self.training, self.forced, self.nodes = training, forced, graph.nodes
        self.topology, self.vertices = graph.topology, graph.topology.vertices
        self.rows = len(next(iter(clip.values())))
        self.states, self.truths, self.history, self.own_losses = {}, {}, {}, {}
        self.outputs = {head: {} for head in self.topology.heads}
        self.kls = {latent: {} for latent in self.topology.latents.values()}

    def run(self):
        running = self.topology.upstream(*self.topology.heads)
        held = {vertex.name: self.zeros(vertex) for vertex in running}
        self.held = self.frozen = held
        end = max(self.horizon * self.vertices[head].period for head in self.topology.heads)
        for time in range(1 - self.topology.context, end):
            self.time = time
            for vertex in running:
                if self.time % vertex.period == 0 and not vertex.given:
                    output = self.tick(vertex, self.time)
                    held[vertex.name] = self.ported(output)
                    if vertex.name in self.outputs and self.time < self.horizon * vertex.period:
                        self.outputs[vertex.name][self.time] = output
            if self.time == 0:
                self.frozen = dict(held)
        return self.outputs, self.kls

    def zeros(self, vertex):
        return {port: self.blank(signal) for port, signal in vertex.ports.items()}

    def blank(self, signal):
        return torch.zeros(self.rows, 1, *signal.shape, device=self.graph.device)

    @staticmethod
    def ported(output):
        if not isinstance(output, dict):
            return {"": output}
        return output if "" in output else {**output, "": list(output.values())[-1]}

    def read(self, wire, time=None):
        if wire.true or self.vertices[wire.source].given:
            time = self.time if time is None else time
            return self.true(wire.source, min(time, 0) if wire.last else time + wire.shift)[
                wire.port
            ]
        return (self.frozen if wire.last else self.held)[wire.source][wire.port]

    def as_input(self, vertex, values):
        values = units.pad(values, vertex.ports[""])
        return {"": values.nan_to_num(), "valid": (~values.isnan()).to(values.dtype)}

    def true(self, name, time):
        """A vertex on the true clip. Past its end, nothing that counts reads it."""
        vertex = self.vertices[name]
        if time <= -self.topology.context and vertex.role != "static":
            return self.zeros(vertex)
        if (name, time) not in self.truths:
            if vertex.kind == "stream":
                index = max(0, min(self.topology.context - 1 + time, self.clip[name].shape[1] - 1))
                step = units.to_model(self.clip[name][:, [index]], self.graph.streams[name])
                output = self.as_input(vertex, step)
            else:
                inputs = [self.read(wire._replace(true=True), time) for wire in vertex.wires]
                output = self.stateless(vertex, inputs, time)
            self.truths[name, time] = self.ported(output)
        return self.truths[name, time]

    def noise_for(self, vertex, time):
        noise = {
            key: self.noise.normal(f"{vertex.name}_{key}".rstrip("_"), [time], self.blank(signal))
            for key, signal in self.nodes[vertex.name].noise_signals.items()
        }
        if vertex.kind == "direct":
            noise = {key: values[:, 0] for key, values in noise.items()}
        return {"noise": noise} if noise else {}

    def stateless(self, vertex, inputs, time):
        if vertex.kind in ("sum", "concat"):
            return sum(inputs) if vertex.kind == "sum" else torch.cat(inputs, 2)
        node, noise = self.nodes[vertex.name], self.noise_for(vertex, time)
        if vertex.target and self.training:
            return node.training_forward(self.read(vertex.target), *inputs, **noise)[0]
        return node(*inputs, **noise)

    def tick(self, vertex, time):
        name, node = vertex.name, self.nodes.get(vertex.name)
        truthful = time <= 0 or not self.topology.feeds or self.forced is True
        unfed = vertex.kind == "stream" and name not in self.topology.feeds
        if vertex.from_data and (truthful or unfed):
            return self.true(name, time)
        if vertex.kind == "stream":
            head = self.topology.feeds[name]
            output = units.crop(self.held[head][""], self.graph.streams[name])
            fed = self.as_input(vertex, self.nodes[head].readout(output))
            if self.forced is None:
                return fed
            mask = self.forced[:, time - 1].reshape(-1, *[1] * (output.ndim - 1))
            return {port: torch.where(mask, self.true(name, time)[port], fed[port]) for port in fed}
        if vertex.kind == "latent":
            return self.latent(vertex, node, time)
        if vertex.kind == "direct":
            return self.direct(vertex, node, time)
        if vertex.kind != "recurrent":
            return self.stateless(vertex, [self.read(wire) for wire in vertex.wires], time)
        x, z = self.input(vertex, time), vertex.latent and self.held[vertex.latent][""]
        if vertex.bypass:
            return x
        conditions, noise = map(self.read, vertex.wires[1:]), self.noise_for(vertex, time)
        output, self.states[name] = node.advance(x, z, self.states.get(name), *conditions, **noise)
        return output

    def stateful(self, method, *arguments):
        output, self.states[method] = method(*arguments, self.states.get(method))
        return output

    def input(self, predictor, time):
        if time > 0 and predictor.feedback == "self":
            return self.held[predictor.name][""]
        return self.read(predictor.wires[0])

    def direct(self, vertex, node, time):
        seen = self.history.setdefault(vertex.name, [])
        seen.append([self.read(wire) for wire in vertex.wires])
        if time < 0:
            return self.zeros(vertex)[""]
        block, context = node.block or self.horizon, self.topology.context
        if time % block == 0:
            steps, inputs = min(block, self.horizon - time), []
            for wire, past in zip(vertex.wires, zip(*seen[-context:], strict=True), strict=True):
                if self.vertices[wire.source].given:
                    past = [self.read(wire, t) for t in range(time - context, time + steps)]
                is_noise = self.vertices[wire.source].kind == "prior"
                inputs.append(past[-1] if is_noise else torch.cat(past, 1))
            encoded, noise = node.encode_context(*inputs), self.noise_for(vertex, time)
            if vertex.target and self.training:
                target = torch.cat([self.read(vertex.target, time + t) for t in range(steps)], 1)
                output, score = node.training_forward(encoded, target, *inputs[1:], **noise)
                if score:
                    self.own_losses.setdefault(vertex.name, []).append(score.value)
            else:
                output = node.forecast(encoded, steps, *inputs[1:], **noise)
            self.states[vertex.name] = output
        return self.states[vertex.name][:, [time % block]]

    def latent(self, vertex, node, time):
        driven, wire = self.vertices[vertex.drives], vertex.wires[0]
        parents = [self.held[parent][""] for parent in vertex.parents]
        prepared = self.stateful(self.nodes[driven.name].prepare, self.input(driven, time))
        prior = informed = _full(self.stateful(node.prior, prepared, parents))
        if node.lookahead == "tick" and (self.training or time < 0):
            future = self.true(wire.source, time + vertex.period)[wire.port]
            informed = _full(self.stateful(node.posterior, future, parents))
        elif self.training and time < self.horizon * vertex.period:
            first = self.topology.first_tick(vertex.name)
            times = range(first, self.horizon * vertex.period + 1, vertex.period)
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
