"""Random numbers that depend on a seed and a stream identifier, never on the rest of the stack."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

_MAX_VALUES = 10**8  # For one seed and stream.


def create_generator(seed: int, stream_id: str, count: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(stream_id.encode()), count])


class RandomStreams:
    """One generator for each seed. Every sample is float64, with the seed axis first.

    Args:
        seeds: The stack.
        stream_id: A stable name for the purpose of the numbers.
        count: An index within that stream, such as a step.
    """

    def __init__(self, seeds: Sequence[int], stream_id: str, count: int = 0) -> None:
        self.generators = [create_generator(seed, stream_id, count) for seed in seeds]
        self.value_count = 0

    def __len__(self) -> int:
        return len(self.generators)

    def draw_per_seed(self, draw: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack([draw(rng) for rng in self.generators]))

    def reserve(self, *shape: int) -> None:
        """Raise `MemoryError` before allocating, if the stream's total exceeds the limit."""
        self.value_count += math.prod(shape)
        if self.value_count > _MAX_VALUES:
            raise MemoryError

    def normal(self, *shape: int) -> Tensor:
        self.reserve(*shape)
        return self.draw_per_seed(lambda rng: rng.standard_normal(shape))

    def uniform(self, *shape: int) -> Tensor:
        """Uniform on [0, 1), as [seeds, *shape]."""
        self.reserve(*shape)
        return self.draw_per_seed(lambda rng: rng.random(shape))

    def symmetric(self, *shape: int) -> Tensor:
        """Uniform on [-1, 1), as [seeds, *shape]."""
        return 2 * self.uniform(*shape) - 1
