"""Paired comparisons of two groups, with confidence intervals, on their common seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kanlab.report.groups import (
    Group,
    convert_to_error,
    get_primary_metric,
    group_by_task,
    is_score_metric,
)
from kanlab.report.statistics import (
    Estimate,
    describe_sample,
    estimate_geometric_mean,
    estimate_win_probability,
)
from kanlab.report.tables import format_interval, format_number

_MAX_GROUPS_FOR_ALL_PAIRS = (
    4  # Past this many groups, only the best and those that differ in model alone.
)


@dataclass(frozen=True)
class Comparison:
    first: Group
    second: Group
    metric: str
    pairs: int
    wins: int
    difference: Estimate
    """The mean of first - second, where both are finite."""
    ratio: Estimate
    """The geometric mean of first / second, as errors, where both are positive and finite."""
    probability: Estimate
    """The probability that the first is better. A seed without a value counts as worse."""

    @property
    def short_sentence(self) -> str:
        """One short line, which names the keys that both groups share only once."""
        shared = [k for k, value in self.first.keys.items() if self.second.keys[k] == value]
        context = self.first.format_keys(*self.first.keys.keys() - shared)
        verdict = self._state_verdict(
            self.first.format_keys(*shared), self.second.format_keys(*shared)
        )
        counts = f"{self.wins} of {self.pairs} seeds, error ratio {format_number(self.ratio.value)}"
        return f"{context}{': ' * bool(context)}{verdict} ({counts})."

    def _state_verdict(self, first: str, second: str) -> str:
        if self.probability.low > 0.5 or self.probability.high < 0.5:
            return f"{first} {'beats' if self.probability.low > 0.5 else 'loses to'} {second}"
        return f"These seeds cannot tell {first} from {second}"

    @property
    def sentence(self) -> str:
        verdict, p = self._state_verdict(self.first.name, self.second.name), self.probability

        def format_cost(name: str) -> str:
            return " against ".join(
                format_number(g.get_median(name)) for g in (self.first, self.second)
            )

        return (
            f"{verdict} on {self.metric}: the first is better in {self.wins} of {self.pairs} "
            f"paired seeds, a probability of {p.value:.2f} [{p.low:.2f}, {p.high:.2f}]. The mean "
            f"difference is {format_interval(self.difference)}, and the ratio of errors "
            f"{format_interval(self.ratio)}. Parameters: {format_cost('parameters')}. "
            f"Training seconds: {format_cost('train_seconds')}."
        )


def _to_loss(values: np.ndarray, metric: str) -> np.ndarray:
    return np.where(np.isnan(values), np.inf, -values if is_score_metric(metric) else values)


def _compare_pair(first: Group, second: Group, metric: str) -> Comparison | None:
    first_seeds, second_seeds = (
        [run.result.seed for run in group.runs] for group in (first, second)
    )
    shared, left, right = np.intersect1d(first_seeds, second_seeds, return_indices=True)
    if not len(shared):
        return None
    a, b = first.get_values(metric)[left], second.get_values(metric)[right]
    with np.errstate(all="ignore"):
        difference = describe_sample(a - b)["mean"]
        ratios = convert_to_error(a, metric) / convert_to_error(b, metric)
    ratio = estimate_geometric_mean(ratios[np.isfinite(ratios) & (ratios > 0)])
    a, b = _to_loss(a, metric), _to_loss(b, metric)
    wins, losses = int((a < b).sum()), int((a > b).sum())
    return Comparison(
        first,
        second,
        metric,
        len(shared),
        wins,
        difference,
        ratio,
        estimate_win_probability(wins, losses),
    )


def _select_pairs(ranked: Sequence[Group]) -> list[tuple[Group, Group]]:
    if len(ranked) <= _MAX_GROUPS_FOR_ALL_PAIRS:
        return list(combinations(ranked, 2))
    matching = defaultdict(list)
    for group in ranked[1:]:
        matching[group.format_keys("model")].append(group)
    by_model = [pair for groups in matching.values() for pair in combinations(groups, 2)]
    return [(ranked[0], group) for group in ranked[1:]] + by_model


def compare_groups(groups: Sequence[Group]) -> list[Comparison]:
    """Within each task, pairs of groups with the better median first."""
    found = []
    for task_groups in group_by_task(groups).values():
        metric = get_primary_metric(task_groups)
        ranked = sorted(
            task_groups, key=lambda g: np.median(_to_loss(g.get_values(metric), metric))
        )
        found += [_compare_pair(first, second, metric) for first, second in _select_pairs(ranked)]
    return [comparison for comparison in found if comparison]
