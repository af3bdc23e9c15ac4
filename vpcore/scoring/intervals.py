"""95% intervals, from blocks of clips and from seeds."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

Z_95 = 1.959963984540054
FIRST_T_95 = (12.7062047, 4.3026527, 3.1824463, 2.7764451, 2.5705818, 2.4469119, 2.3646243)
"""Student's t for 1 to 7 degrees of freedom. A series gives the rest."""


class Variance(NamedTuple):
    """The variance of an estimate, with its degrees of freedom."""

    value: float
    freedom: int


def t_95(freedom: float) -> float:
    """The 97.5% quantile of Student's t. A fraction of a degree of freedom is dropped."""
    n, z = max(1, math.floor(freedom + 1e-9)), Z_95
    if n <= len(FIRST_T_95):
        return FIRST_T_95[n - 1]
    # Abramowitz and Stegun, 26.7.5.
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / n**power for power, term in enumerate(terms, 1))


def jackknife_variance(shifts: Sequence[float]) -> Variance | None:
    """From how far an estimate moves when each block in turn is left out."""
    count = len(shifts)
    if count < 2:
        return None
    centre = math.fsum(shifts) / count
    return Variance((count - 1) / count * math.fsum((x - centre) ** 2 for x in shifts), count - 1)


def mean_variance(values: Sequence[float]) -> Variance | None:
    """Of the mean of independent values."""
    if len(values) < 2:
        return None
    return Variance(statistics.variance(values) / len(values), len(values) - 1)


def half_width(variances: Iterable[Variance | None]) -> float | None:
    """Half the 95% interval of a sum of independent errors, by Welch and Satterthwaite."""
    known = [variance for variance in variances if variance]
    if not known:
        return None
    total = sum(variance.value for variance in known)
    if not total:
        return 0.0
    freedom = 1 / sum((value / total) ** 2 / count for value, count in known)
    return t_95(freedom) * math.sqrt(total)


def mean_interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean of independent values, such as those of seeds, and its interval's half width."""
    return statistics.fmean(values), half_width([mean_variance(values)])
