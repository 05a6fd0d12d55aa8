"""Dispatch between the fused kernels and the portable path."""

import os
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanlab.numerics.jet import IS_TRACING, Channels, Jet

Array = Any

ENABLED = True
"""Whether any fused kernel is used."""


def can_fuse(x: Jet) -> bool:
    return ENABLED and x.data.is_cpu and not IS_TRACING.get()


def can_use_triton(x: Jet) -> bool:
    """Only on request, since those kernels have run only in Triton's interpreter."""
    return ENABLED and x.data.is_cuda and os.environ.get("KANLAB_TRITON") == "1"


def reject_second_order() -> None:
    """Call this in a fused backward pass, which autograd would otherwise treat as a constant."""
    if torch.is_grad_enabled():
        raise RuntimeError("To differentiate twice, set kanlab.models.fusing.ENABLED = False.")


def to_numpy(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))


@cache
def get_term_array(channels: Channels) -> np.ndarray:
    return np.array(channels.terms, dtype=np.uintp).reshape(-1, 3)
