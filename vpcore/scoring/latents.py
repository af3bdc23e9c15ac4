"""How uncertain each latent model is over time, along true clips."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from vpcore.data import Clips, move
from vpcore.devices import Hardware
from vpcore.graph import Graph, Noise

MAX_CLIPS = 32


def latent_curves(
    graph: Graph,
    hardware: Hardware,
    clips: Clips,
    count: int,
    horizon: int,
    seed: int,
    batch_size: int,
) -> dict[str, Any]:
    """Mean prior and posterior variance, and the KL, by the frame that each tick predicts."""
    if not graph.topology.latents:
        return {}
    plan = graph.plan(graph.request(horizon, posterior=True, forcing="always", losses=True))
    indices = range(min(count, MAX_CLIPS))
    rows: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
    for start in indices[::batch_size]:
        chosen = indices[start : start + batch_size]
        batch = move(clips.batch(chosen), hardware.device)
        with hardware.autocast():
            noise = Noise.of(seed, 0, chosen).to(hardware.device)
            rollout = graph.rollout(batch.streams, noise).run(plan.needed_for_kl())
        for latent, ticks in plan.kl_ticks.items():
            prior = rollout.gaussian("prior", latent, ticks)
            posterior = rollout.gaussian("posterior", latent, ticks)
            rows[latent, "prior_variance"].append(prior.log_variance.exp().flatten(2).mean(2))
            rows[latent, "posterior_variance"].append(
                posterior.log_variance.exp().flatten(2).mean(2)
            )
            rows[latent, "kl"].append(posterior.kl(prior).flatten(2).sum(2))
    curves: dict[str, Any] = {}
    for latent, ticks in plan.kl_ticks.items():
        curves[latent] = {
            "times": [tick + graph.topology.vertices[latent].period for tick in ticks]
        }
    for (latent, name), parts in rows.items():
        curves[latent][name] = torch.cat(parts).mean(0).nan_to_num().tolist()
    return curves
