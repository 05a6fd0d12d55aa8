"""The weights that had the lowest score so far, for each seed."""

import math

import torch
from torch import Tensor, nn

from kanlab.core.method import register_seed_buffer
from kanlab.core.parameters import ParameterSet


class BestWeights(nn.Module):
    """It keeps nothing once a finer grid has changed the number of weights."""

    score: Tensor
    values: Tensor

    def __init__(self, parameters: ParameterSet) -> None:
        super().__init__()
        self.parameter_set = parameters
        self.register_buffer("values", parameters.read())
        register_seed_buffer(self, "score", math.inf, len(self.values))

    def record(self, score: Tensor) -> None:
        """Keep the current weights of the seeds for which `score` [seeds] is the lowest yet."""
        if (weights := self.parameter_set.read()).shape == self.values.shape:
            self.values.copy_(torch.where((score < self.score).unsqueeze(1), weights, self.values))
            self.score.copy_(self.score.fmin(score))

    def restore(self, limit: Tensor) -> None:
        """For the seeds whose lowest score is below `limit` [seeds]."""
        if (weights := self.parameter_set.read()).shape == self.values.shape:
            is_better = (self.score < limit).unsqueeze(1)
            self.parameter_set.write(torch.where(is_better, self.values, weights))
