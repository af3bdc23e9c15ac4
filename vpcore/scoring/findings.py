"""Say in plain words when a model has not learnt anything."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from vpcore.components import EnsembleMetric, Metric
from vpcore.signals import Signal

FAINT = 0.05
"""A forecast with less than this share of the truth's contrast or motion is blank or frozen."""
COLLAPSED = 0.01
"""Nats a tick. A posterior this close to its prior tells the predictor nothing."""


def vital_signs(
    forecast: Mapping[str, Tensor], truth: Mapping[str, Tensor], results: Mapping[str, Signal]
) -> dict[tuple[str, str], float]:
    """Contrast within a step and change between steps, of forecast and truth, summed over clips."""
    signs = {}
    for head, signal in results.items():
        if signal.kind not in ("image", "heatmap", "pose"):
            continue
        for side, values in (("forecast", forecast[head]), ("truth", truth[head])):
            known = values + 0 * truth[head]  # NaN wherever the truth is missing
            centre = known.nanmean((-2, -1), keepdim=True)
            signs[head, f"{side} contrast"] = float((known - centre).abs().nansum())
            signs[head, f"{side} motion"] = float(known.diff(dim=1).abs().nansum())
    return signs


def findings(
    result: Mapping[str, Any],
    metrics: Mapping[str, Mapping[str, Metric]],
    signs: Mapping[tuple[str, str], float],
) -> Iterator[str]:
    """What a reader of these scores must not miss."""
    for head, scores in result["scores"].items():
        for sign, word in (("contrast", "blank"), ("motion", "frozen")):
            ours, true = (signs.get((head, f"{side} {sign}"), 0) for side in ("forecast", "truth"))
            if ours < FAINT * true:
                share = f"{ours / true:.1%} of the truth's {sign}"
                yield f"{head}: the forecast is {word}; it has {share}."
                break
        ranked = [name for name in scores if not isinstance(metrics[head][name], EnsembleMetric)]
        if not ranked:
            yield f"{head}: no metric in eval.metrics fits this head, so it has no score."
            continue
        yield from _against_baselines(result, head, ranked[0], metrics[head][ranked[0]])
    if idle := [
        name for name, curves in result["latents"].items() if max(curves["kl"]) < COLLAPSED
    ]:
        yield (
            f"{', '.join(idle)}: the latent has collapsed, to under {COLLAPSED} nats a tick. "
            "That is "
            "right where the future is certain; elsewhere, lower train.kl_weight."
        )


def _against_baselines(
    result: Mapping[str, Any], head: str, name: str, metric: Metric
) -> Iterator[str]:
    entry = result["scores"][head][name]
    if entry["mean"] is None:
        cause = "the forecast is not finite" if entry["clips"] else "no clip could be scored"
        yield f"{head}: {name} has no value, since {cause}."
        return
    sign = -1 if metric.higher_is_better else 1
    for baseline, scores in result["baselines"].items():
        theirs = scores[head][name]["mean"]
        if theirs is not None and sign * entry["mean"] >= sign * theirs:
            yield (
                f"{head}: the forecast is no better than the {baseline.replace('_', '-')} baseline "
                f"({name} {entry['mean']:.4g} against {theirs:.4g})."
            )
