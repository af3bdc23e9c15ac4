"""Sums that tell a forecast that is blank, frozen, not finite or losing mass, by any metric."""

from collections.abc import Iterator

import torch
from torch import Tensor

from vpcore.components import row_weights
from vpcore.signals import Signal

MIN_VARIATION = 0.05
"""A forecast with less than this share of the truth's contrast or motion is blank or frozen."""
MIN_MASS, MAX_MASS = 0.85, 1.15
"""Outside these shares of the truth's total, the last step has lost or gained mass."""


def diagnostic_sums(sample: Tensor, mean: Tensor, truth: Tensor, signal: Signal) -> Tensor:
    """`[2, 4, variables]`: contrast, motion, last mass and faults, of the forecast and the truth.

    The faults of a forecast are its values that are not finite; those of the truth are its
    negative values, which show that it is not an amount (as rain is) and so has no mass.
    """
    known = ~truth.isnan()
    by_channel = signal.is_map and len(signal.variables) > 1
    areas = row_weights(signal, truth)

    def total(values: Tensor) -> Tensor:
        values = values.to(truth.dtype)
        return values.nansum((0, 1, 3, 4)) if by_channel else values.nansum()[None]

    def sums(values: Tensor, last: Tensor, faults: Tensor) -> Tensor:
        values = torch.where(known, values, torch.nan)
        contrast = (values - values.nanmean((-2, -1), keepdim=True)).abs()
        mass = torch.where(known[:, -1:], last if areas is None else last * areas, 0)
        return torch.stack([total(x) for x in (contrast, values.diff(dim=1).abs(), mass, faults)])

    ours = sums(sample, mean[:, -1:], known & ~mean.isfinite())
    return torch.stack([ours, sums(truth, truth[:, -1:], truth < 0)]).cpu().double()


def diagnoses(head: str, signal: Signal, sums: Tensor) -> Iterator[str]:
    """What the sums of all clips show, in sentences."""
    names = [variable.name for variable in signal.variables] if sums.shape[-1] > 1 else [""]
    for name, (ours, true) in zip(names, sums.permute(2, 0, 1).tolist(), strict=True):
        place = f"{head}, {name}" if name else head
        contrast, motion, mass, faults = ours
        true_contrast, true_motion, true_mass, negatives = true
        if faults:
            yield f"{place}: the forecast is not finite, at {faults:,.0f} values."
            continue
        if contrast < MIN_VARIATION * true_contrast:
            share = contrast / true_contrast
            yield f"{place}: the forecast is blank; it has {share:.1%} of the truth's contrast."
        elif motion < MIN_VARIATION * true_motion:
            share = motion / true_motion
            yield f"{place}: the forecast is frozen; it has {share:.1%} of the truth's motion."
        if signal.kind == "image" and true_mass > 0 and not negatives:
            share = mass / true_mass
            kept = f"its last step has {share:.0%} of the truth's total."
            if share < MIN_MASS:
                yield f"{place}: the forecast loses mass; {kept}"
            elif share > MAX_MASS and not signal.is_picture:
                yield f"{place}: the forecast gains mass; {kept}"
