"""The data of a dynamical system that a method may use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kanlab.expressions.graph import Expr
from kanlab.geometry.coordinates import Coordinates, Role
from kanlab.ode.runs import Run


@dataclass(frozen=True, eq=False)
class System:
    """state' = known(states, inputs, t, unknowns) + a learned term, for each state in `learn`."""

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    known: tuple[Expr, ...]
    learn: tuple[int, ...]
    unknowns: Mapping[str, float]
    """The initial values of the constants to fit."""
    library: dict[str, Expr]
    """The user's candidate terms, by their text."""
    proposes_terms: bool
    """Whether a formula may also use terms from outside `library`."""
    measurements: Callable[[int], list[Run]]
    """For a seed. Every seed's runs have the same times."""

    @property
    def variables(self) -> tuple[str, ...]:
        """The arguments of a learned term."""
        return (*self.states, *self.inputs)

    @cached_property
    def coordinates(self) -> Coordinates:
        """The arguments of `known`, apart from the unknowns: the variables, then t."""
        roles = (*[Role.STATE] * len(self.states), *[Role.INPUT] * len(self.inputs), Role.TIME)
        return Coordinates((*self.variables, "t"), roles)

    @property
    def names(self) -> tuple[str, ...]:
        return self.coordinates.names

    @cached_property
    def known_unknowns(self) -> tuple[str, ...]:
        """The unknowns that appear in `known`."""
        used = set[str]().union(*(rate.variables for rate in self.known))
        return tuple(name for name in self.unknowns if name in used)


def add_learned_terms(
    known: Sequence[Expr], learn: Sequence[int], terms: Sequence[Expr]
) -> list[Expr]:
    """The complete rates."""
    added = dict(zip(learn, terms, strict=True))
    return [rate + added.get(index, 0) for index, rate in enumerate(known)]
