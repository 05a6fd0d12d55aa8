"""The base classes of architectures, and the tape that gives per-point Jacobians."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from torch import Tensor, nn

from kanlab.config.registry import bind_component
from kanlab.numerics.jet import Jet
from kanlab.numerics.random import RandomStreams


class Layer(nn.Module):
    """A map of jets that owns weights. The first axis of every weight is the seed axis."""

    def transform(self, x: Jet) -> Jet:
        """Map [seeds, points, channels, inputs] to [seeds, points, channels, outputs]."""
        raise NotImplementedError

    def add_jacobian(self, x: Jet, cotangent: Tensor, out: Tensor) -> None:
        """Add each point's gradient with respect to the flattened weights to `out`.

        Args:
            x: The input of `transform`.
            cotangent: The gradient with respect to its output, in that output's shape.
            out: [seeds, points, size].
        """
        raise NotImplementedError

    @property
    def size(self) -> int:
        """The number of weights per seed."""
        return sum(weight.shape[1:].numel() for weight in self.parameters())

    def forward(self, x: Jet) -> Jet:
        y = self.transform(x)
        if (tape := _TAPE.get()) is not None:
            tape.append(LayerCall(self, Jet(x.data.detach(), x.channels), y.data.requires_grad_()))
        return y


class Network(nn.Module):
    """Maps a jet of inputs in [-1, 1] to a jet of outputs. All its weights are in `Layer`s.

    A subclass is built as `cls(inputs, outputs, streams, **keys)`, from its keyword-only keys.
    A result stores its state by position, so attributes may be renamed but not reordered.
    """

    storage_spec: NetworkSpec
    refinements: tuple[int, ...] = ()
    """The finer grids that training passes to `refine` in turn."""
    growth = 1.0
    """The factor by which those grids multiply the number of weights."""

    def refine(self, grid: int) -> None:
        """Change to a finer grid, preserving the function."""

    def adapt(self, x: Jet) -> None:
        """Fit the state that is not trained, such as knots, to the inputs `x`."""

    def get_roughness_matrix(self) -> Tensor | None:
        """R such that |R w|^2 is the roughness of the flattened weights w. None: use |w|^2."""
        return None

    def compute_entropy(self) -> Tensor | None:
        """The entropy of the edges' magnitudes, as [seeds]. None if there are no edges."""
        return None

    def evaluate_edges(self, x: Tensor) -> list[Tensor]:
        """Each layer's edge functions at x in [-1, 1], as [seeds, len(x), inputs, outputs]."""
        return []


class NetworkSpec(NamedTuple):
    """Everything that is needed to build a network again."""

    identifier: str
    """The name of its random stream and of its weights in a result. It must never change."""
    input_count: int
    output_count: int
    model: Mapping[str, Any]
    """A `model` block of the config."""

    def build(self, seeds: Sequence[int], allow_import: bool = True) -> Network:
        create = bind_component("model", self.model, Network, allow_import)
        network = create(self.input_count, self.output_count, RandomStreams(seeds, self.identifier))
        network.storage_spec = self
        return network


class LayerCall(NamedTuple):
    layer: Layer
    input: Jet
    output: Tensor


_TAPE: ContextVar[list[LayerCall] | None] = ContextVar("tape", default=None)


@contextmanager
def record_calls() -> Iterator[list[LayerCall]]:
    """Collect every call of a layer made inside the block."""
    tape: list[LayerCall] = []
    token = _TAPE.set(tape)
    try:
        yield tape
    finally:
        _TAPE.reset(token)


def weight(values: Tensor) -> nn.Parameter:
    """A trainable tensor [seeds, ...]. It requires gradients only during an optimiser's step."""
    return nn.Parameter(values.contiguous(), requires_grad=False)
