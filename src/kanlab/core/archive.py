"""The arrays of weights.npz: networks, formulas and other data under stable keys."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from kanlab.expressions.graph import (
    OPERATIONS,
    Expr,
    intern_node,
    sort_topologically,
    to_expression,
    variable,
)
from kanlab.expressions.splines import Spline
from kanlab.network import Network, NetworkSpec

type Record = dict[str, Any]
"""JSON data. It refers to formulas by node index, and to arrays by key."""

_MANIFEST_KEY = "manifest"


def load_by_position(module: nn.Module, arrays: Sequence[np.ndarray]) -> None:
    """Set a module's state from arrays in the order of its `state_dict`."""
    names = list(module.state_dict())
    if len(names) != len(arrays):
        raise ValueError(
            f"{type(module).__name__} has {len(names)} tensors, but {len(arrays)} are stored"
        )
    module.load_state_dict(dict(zip(names, map(torch.tensor, arrays), strict=True)))


class ArchiveWriter:
    def __init__(self) -> None:
        self._arrays: dict[str, np.ndarray] = {}
        self._node_indices: dict[Expr, int] = {}
        self._splines: dict[Spline, Record] = {}

    def add_array(self, key: str, values: np.ndarray) -> str:
        self._arrays[key] = values
        return key

    def add_formulas(self, formulas: Sequence[Expr]) -> list[int]:
        for node in sort_topologically(formulas):
            self._node_indices.setdefault(node, len(self._node_indices))
        return [self._node_indices[formula] for formula in formulas]

    def add_network(self, network: Network) -> Record:
        identifier, input_count, output_count, model = network.storage_spec
        keys = [
            self.add_array(f"network/{identifier}/{index}", tensor.numpy(force=True))
            for index, tensor in enumerate(network.state_dict().values())
        ]
        sizes = {"inputs": input_count, "outputs": output_count}
        return {"id": identifier, **sizes, "model": dict(model), "state": keys}

    def _encode_spline(self, spline: Spline) -> Record:
        if spline not in self._splines:
            prefix = f"spline/{len(self._splines)}"
            knots = [self.add_array(f"{prefix}/{k}", part) for k, part in enumerate(spline.knots)]
            values = self.add_array(f"{prefix}/coefficients", spline.coefficients)
            self._splines[spline] = {"knots": knots, "coefficients": values}
        return self._splines[spline]

    def _encode_node(self, node: Expr) -> list[Any]:
        if node.args:
            op = self._encode_spline(node.op) if isinstance(node.op, Spline) else node.op
            return [op, *(self._node_indices[argument] for argument in node.args)]
        return [node.op, node.name or node.value]

    def finish(self, record: Record) -> dict[str, np.ndarray]:
        """All arrays, with `record` and the formulas' graph as UTF-8 JSON in one of them."""
        manifest = record | {"nodes": list(map(self._encode_node, self._node_indices))}
        content = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        return {_MANIFEST_KEY: content, **self._arrays}


class ArchiveReader:
    """The inverse of `ArchiveWriter`. It simplifies no formula and imports no user's module."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays
        self.record: Record = json.loads(arrays[_MANIFEST_KEY].tobytes())
        self._nodes: list[Expr] = []
        for op, *operands in self.record["nodes"]:
            if isinstance(op, dict):
                op = Spline(tuple(arrays[key] for key in op["knots"]), arrays[op["coefficients"]])
            if isinstance(op, Spline) or op in OPERATIONS:
                self._nodes.append(intern_node(op, tuple(self.get_formulas(operands))))
            else:
                create = {"constant": to_expression, "variable": variable}[op]
                self._nodes.append(create(*operands))  # type: ignore[operator]

    def get_array(self, key: str) -> np.ndarray:
        return self._arrays[key]

    def get_formulas(self, indices: Iterable[int]) -> list[Expr]:
        return [self._nodes[index] for index in indices]

    def get_network(self, record: Record) -> Network:
        spec = NetworkSpec(record["id"], record["inputs"], record["outputs"], record["model"])
        network = spec.build([self.record["seed"]], allow_import=False)
        load_by_position(network, [self._arrays[key] for key in record["state"]])
        return network
