"""Whether two results answer the same question, and how they were obtained, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import isclose

from vpcore.errors import some
from vpcore.media.lead_times import duration
from vpcore.scoring import Result

SPLITS = {"val": "validation", "test": "test"}
_FACTS = {
    "dataset": "data set",
    "split": "split",
    "context": "context",
    "horizon": "horizon",
    "stride": "stride",
    "seed": "eval.seed",
    "precision": "precision",
}


def same_test(first: Result, second: Result) -> bool:
    """Whether the heads that both have were scored on the same truth, in the same way."""
    heads = first["scores"].keys() & second["scores"].keys()
    return (
        bool(heads)
        and all(first["protocol"][key] == second["protocol"][key] for key in ("split", "stride"))
        and all(_same_truth(first, second, head) for head in heads)
        and not any(_other_conventions(first, second, head) for head in heads)
    )


def _same_truth(first: Result, second: Result, head: str) -> bool:
    if first["times"][head] != second["times"][head] or first["clips"] != second["clips"]:
        return False
    ours, theirs = (x["protocol"].get("fingerprints", {}).get(head) for x in (first, second))
    if ours and theirs:
        return bool(ours == theirs)
    # Older results have no fingerprint. The same clips give the first baseline the same scores.
    if shared := [name for name in first["baselines"] if name in second["baselines"]]:
        ours, theirs = (x["baselines"][shared[0]].get(head, {}) for x in (first, second))
        for metric in ours.keys() & theirs.keys():
            if not isclose(ours[metric]["mean"] or 0, theirs[metric]["mean"] or 0, rel_tol=1e-4):
                return False
    return bool(first["protocol"]["shapes"][head] == second["protocol"]["shapes"][head])


def _other_conventions(first: Result, second: Result, head: str) -> list[str]:
    ours, theirs = (x["protocol"]["conventions"][head] for x in (first, second))
    return [metric for metric in ours if metric in theirs and ours[metric] != theirs[metric]]


def differences(results: Mapping[str, Result]) -> Iterator[str]:
    """A line for each part of the protocol in which the named results differ."""
    facts: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, result in results.items():
        protocol = result["protocol"]
        own = {word: protocol[key] for key, word in _FACTS.items()}
        own["clips"] = result["clips"]
        if protocol["stochastic"]:
            own["samples"] = result["samples"]
        own |= {f"shape of {head}": shape for head, shape in protocol["shapes"].items()}
        for fact, value in own.items():
            facts[fact][str(value)].append(name)
    differing = {fact: values for fact, values in facts.items() if len(values) > 1}
    for fact, values in differing.items():
        parts = (f"{value} in {some(names, 3)}" for value, names in values.items())
        yield f"{fact}: {'; '.join(parts)}"
    explained = differing.keys() - {"samples", "eval.seed", "precision"}
    (first_name, first), *others = results.items()
    for name, result in others:
        heads = [head for head in first["scores"] if head in result["scores"]]
        metrics = {metric for head in heads for metric in _other_conventions(first, result, head)}
        if metrics:
            yield f"{some(sorted(metrics))}: defined otherwise in {name} than in {first_name}"
        if not heads:
            yield f"heads: {name} has none of those of {first_name}"
        elif not explained and not all(_same_truth(first, result, head) for head in heads):
            yield f"clips: {name} was scored on other frames than {first_name}"


def frame_rate(result: Result, head: str) -> float | None:
    """Frames a second, if known."""
    seconds = result["seconds"].get(head)
    if not seconds:
        return None
    return float(result["times"][head][0] / seconds[0])


def describe(result: Result) -> str:
    """What was scored, as a phrase that can start a sentence."""
    protocol, clips, times = result["protocol"], result["clips"], result["times"]
    head, stride = max(times, key=lambda name: times[name][-1]), protocol["stride"]
    reach = duration(times[head][-1] / stride, frame_rate(result, head), stride)
    return (
        f"{clips:,} {SPLITS.get(protocol['split'], protocol['split'])} "
        f"{'clip' if clips == 1 else 'clips'}, each forecast up to {reach} ahead "
        f"from {duration(protocol['context'], None)} of context"
    )
