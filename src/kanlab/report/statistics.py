"""Estimates with 95% intervals. The same values always give the same intervals.

A bootstrap interval never leaves the range of its few values, so alone it covers too rarely.
Each interval is therefore the union of the bootstrap's and of those that are exact for normal
and for log-normal values. The median's comes from order statistics, and assumes no distribution.
"""

import math
import warnings
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special, stats

STATISTICS = ("mean", "median", "std", "iqm", "geometric_mean")
MIN_MEDIAN_SEEDS = 6
"""With fewer, even the range of all values covers the median less often than 95% of the time."""

_RESAMPLES = 2000
_TAILS = (0.025, 0.975)
_MAX_EXPONENT = 600  # Keeps the log-normal bound of two distant values finite.


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def _compute_statistics(values: np.ndarray) -> np.ndarray:
    """The mean, standard deviation and interquartile mean over the last axis."""
    ordered, n = np.sort(values), values.shape[-1]
    middle = ordered[..., n // 4 : n - n // 4]
    return np.stack([ordered.mean(-1), ordered.std(-1, ddof=1), middle.mean(-1)])


@lru_cache(8)
def _draw_resamples(count: int) -> np.ndarray:
    resample_count = min(_RESAMPLES, 20_000_000 // count)  # Memory stays bounded.
    return np.random.default_rng(0).integers(count, size=(resample_count, count), dtype=np.int32)


def _compute_bootstrap_intervals(values: np.ndarray) -> np.ndarray:
    """Percentile intervals, expanded as Student's are (Hesterberg, arXiv:1411.5279)."""
    n = len(values)
    tail = special.ndtr(math.sqrt(n / (n - 1)) * special.stdtrit(n - 1, _TAILS[0]))
    return np.quantile(_compute_statistics(values[_draw_resamples(n)]), [tail, 1 - tail], axis=1)


@cache
def _draw_pivots(count: int) -> tuple[np.ndarray, np.ndarray]:
    """(mu - mean) / s and sigma / s for `count` normal values, at quasi-random quantiles."""
    normal, chi_square = stats.qmc.Sobol(2, rng=0).random(2048).T
    scales = np.sqrt((count - 1) / special.chdtri(count - 1, chi_square))
    return special.ndtri(normal) * scales / math.sqrt(count), scales


def _compute_normal_intervals(values: np.ndarray) -> np.ndarray:
    """Student's interval for the means, and the chi-square interval for the deviation."""
    n, deviation = len(values), values.std(ddof=1)
    mean = values.mean() + special.stdtrit(n - 1, _TAILS) * deviation / math.sqrt(n)
    return np.column_stack(
        [mean, deviation * np.sqrt((n - 1) / special.chdtri(n - 1, _TAILS)), mean]
    )


def _compute_lognormal_intervals(values: np.ndarray) -> np.ndarray:
    """Generalised confidence intervals, from the pivots of the logarithms' mu and sigma."""
    logarithms, (shifts, scales) = np.log(values), _draw_pivots(len(values))
    sigma = logarithms.std(ddof=1) * scales
    log_mean = logarithms.mean() + logarithms.std(ddof=1) * shifts + sigma**2 / 2
    quartile = special.ndtri(0.75)
    upper, lower = special.log_ndtr(quartile - sigma), special.log_ndtr(-quartile - sigma)
    log_std = log_mean + (sigma**2 + np.log(-np.expm1(-(sigma**2)))) / 2
    log_iqm = log_mean + math.log(2) + upper + np.log(-np.expm1(lower - upper))
    exponents = np.clip([log_mean, log_std, log_iqm], -_MAX_EXPONENT, _MAX_EXPONENT)
    return np.exp(np.quantile(exponents, _TAILS, axis=1))


def _estimate_moments(values: np.ndarray, is_score: bool) -> list[Estimate]:
    """The mean, standard deviation and interquartile mean of finite values."""
    statistics, n = _compute_statistics(values), len(values)
    if n < 2:
        return [Estimate(value, math.nan, math.nan) for value in statistics.tolist()]
    intervals = [_compute_bootstrap_intervals(values), _compute_normal_intervals(values)]
    origin, sign = (1, -1) if is_score else (0, np.sign(values[0]))
    if (distances := sign * (values - origin)).min() > 0:
        skewed = _compute_lognormal_intervals(distances)
        intervals.append(np.where([True, False, True], origin + sign * skewed, skewed))
    if is_score and np.isin(values, (0, 1)).all():  # A rate of success has an exact interval.
        rates = np.array(stats.binomtest(int(values.sum()), n).proportion_ci())
        extremes = np.append(rates, np.clip(0.5, *rates))
        variances = extremes * (1 - extremes)
        deviations = np.sqrt([variances.min(), variances.max()])
        intervals = [np.column_stack([rates, deviations, (2 * rates - 0.5).clip(0, 1)])]
    bounds = np.vstack([*intervals, statistics])
    return list(
        map(Estimate._make, np.transpose([statistics, bounds.min(0), bounds.max(0)]).tolist())
    )


def estimate_geometric_mean(values: np.ndarray) -> Estimate:
    """NaN unless the values are positive."""
    with np.errstate(all="ignore"):
        logarithms = np.log(values)
        if len(values) < 2 or not np.isfinite(logarithms).all():
            return Estimate(float(np.exp(logarithms.sum() / len(values))), math.nan, math.nan)
        intervals = [
            _compute_bootstrap_intervals(logarithms),
            _compute_normal_intervals(logarithms),
        ]
    means = np.vstack(intervals)[:, 0].clip(-_MAX_EXPONENT, _MAX_EXPONENT)
    return Estimate(*np.exp([logarithms.mean(), means.min(), means.max()]).tolist())


def estimate_median(values: np.ndarray) -> np.ndarray:
    """Over the last axis, as [..., (value, low, high)]."""
    ordered, n = np.sort(values), values.shape[-1]
    median = (ordered[..., n // 2] + ordered[..., (n - 1) // 2]) / 2
    if n < MIN_MEDIAN_SEEDS:
        return np.stack([median, median * np.nan, median * np.nan], -1)
    rank = int((special.bdtr(np.arange(n), n, 0.5) <= _TAILS[0]).sum())
    return np.stack([median, ordered[..., rank - 1], ordered[..., n - rank]], -1)


def describe_sample(values: np.ndarray, is_score: bool = False) -> dict[str, Estimate]:
    """Every statistic of the finite values. A score, such as R^2, is skewed towards 1, not 0."""
    values = values[np.isfinite(values)]
    if not len(values):
        return dict.fromkeys(STATISTICS, Estimate(math.nan, math.nan, math.nan))
    with warnings.catch_warnings(action="ignore"):  # Undefined statistics are NaN.
        mean, std, iqm = _estimate_moments(values, is_score)
    median = Estimate(*estimate_median(values).tolist())
    return dict(
        zip(STATISTICS, (mean, median, std, iqm, estimate_geometric_mean(values)), strict=True)
    )


def explain_missing_intervals(seed_counts: Iterable[int]) -> list[str]:
    """The reason, if one of these samples is too small for an interval."""
    reason = (
        f"Some intervals are left out: 95% coverage needs {MIN_MEDIAN_SEEDS} seeds for a median, "
        "and 2 for the other statistics."
    )
    return [reason] * any(count < MIN_MEDIAN_SEEDS for count in seed_counts)


def estimate_win_probability(wins: int, losses: int) -> Estimate:
    """The chance of a win in an untied pair, with its exact (Clopper-Pearson) interval."""
    if not wins + losses:
        return Estimate(0.5, 0, 1)
    test = stats.binomtest(wins, wins + losses)
    return Estimate(test.statistic, *test.proportion_ci())
