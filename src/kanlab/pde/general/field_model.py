"""A network's field, with the equation that it must satisfy."""

from torch import Tensor, nn

from kanlab.core.method import Method
from kanlab.numerics.jet import Jet
from kanlab.pde.field import Field
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.general.trial_solution import TrialFormulas
from kanlab.pde.inverse.model import InverseModel


class FieldModel(nn.Module):
    """`equations` are dimensionless. Several models may share `formulas` and `inverse`."""

    def __init__(
        self,
        method: Method,
        identifier: str,
        equations: GeneralEquations,
        formulas: TrialFormulas,
        inverse: InverseModel,
    ) -> None:
        super().__init__()
        self.equations, self.formulas, self.inverse = equations, formulas, inverse
        self.rate = equations.rate * formulas.rate_factor
        """The ratio of a residual to the error that it causes."""
        network = method.create_network(identifier, len(formulas.inputs), 1)
        self.field = Field(
            network, equations.domain.names, formulas.inputs, formulas.lift, formulas.mask
        )

    def prepare_operator(self, points: Tensor) -> tuple[Tensor, Jet, Tensor]:
        """The arguments of `apply_operator` at points [seeds, n, d]."""
        operator = self.equations.operator
        return (
            points,
            operator.compute_jet(self.field.formulas, points),
            operator.residual.prepare(points),
        )

    def apply_operator(self, points: Tensor, input_jet: Jet, columns: Tensor) -> tuple[Jet, Tensor]:
        """u on the operator's channels, and the equation's value [seeds, n]."""
        u, operator = self.field(input_jet), self.equations.operator
        state = self.inverse.append_variables(operator.unknown_names, points, u.data[..., 0])
        return u, operator.residual.evaluate(columns, state)
