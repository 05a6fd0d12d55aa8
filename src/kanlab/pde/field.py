"""A trial function that satisfies its Dirichlet conditions for any weights."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from kanlab.core.archive import ArchiveReader, ArchiveWriter, Record
from kanlab.expressions.graph import Expr
from kanlab.network import Network
from kanlab.numerics.jet import VALUE, Channels, Jet, evaluate_formula_jet
from kanlab.pde.gaussian_terms import GaussianTerms


class Field(nn.Module):
    """lift + mask * network(inputs), where the lift, the mask and the inputs are formulas."""

    def __init__(
        self, network: Network, names: Sequence[str], inputs: Sequence[Expr], lift: Expr, mask: Expr
    ) -> None:
        super().__init__()
        self.network, self.names, self.formulas = network, tuple(names), (lift, mask, *inputs)
        self.gaussians: GaussianTerms | None = None
        """Added to the network. They take the first inputs, which must be the coordinates."""

    def compute_input_jet(self, points: Tensor, channels: Channels) -> Jet:
        """The formulas' jet at points [seeds, n, d]. It does not depend on the weights."""
        return evaluate_formula_jet(self.formulas, self.names, points, channels)

    def forward(self, input_jet: Jet) -> Jet:
        outputs = self.network(input_jet[2:])
        if self.gaussians is not None:
            outputs = outputs + self.gaussians(input_jet[2:])
        return input_jet[:1] + input_jet[1:2] * outputs

    def evaluate(self, points: Tensor) -> Tensor:
        """Values [seeds, n] at points [seeds, n, d]."""
        return self(self.compute_input_jet(points, VALUE)).value[..., 0]

    def fix_coordinates(self, values: Mapping[str, float]) -> Field:
        """The same network, as a function of the other coordinates."""
        lift, mask, *inputs = (formula.substitute(values) for formula in self.formulas)
        return Field(
            self.network, [name for name in self.names if name not in values], inputs, lift, mask
        )

    def to_record(self, archive: ArchiveWriter) -> Record:
        lift, mask, *inputs = archive.add_formulas(self.formulas)
        record: Record = {"coordinates": self.names, "lift": lift, "mask": mask, "inputs": inputs}
        if self.gaussians is not None:
            record["gaussians"] = self.gaussians.to_record(archive)
        return record | {"network": archive.add_network(self.network)}

    @classmethod
    def from_record(cls, record: Record, archive: ArchiveReader) -> Field:
        network, inputs = archive.get_network(record["network"]), record["inputs"]
        lift, mask = archive.get_formulas([record["lift"], record["mask"]])
        field = cls(network, record["coordinates"], archive.get_formulas(inputs), lift, mask)
        if "gaussians" in record:
            field.gaussians = GaussianTerms.from_record(record["gaussians"], archive)
        return field
