"""The default method of discovery: a network by multiple shooting, then a formula."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

from kanlab.config.validation import Count
from kanlab.core.method import MethodSetup
from kanlab.core.stage import Stage
from kanlab.ode.chain import Chain, Discretisation
from kanlab.ode.conclusion import conclude_discovery
from kanlab.ode.method import DiscoveryMethod
from kanlab.ode.predictor import (
    DynamicsPredictor,
    FormulaPredictor,
    KnownDynamics,
    NetworkPredictor,
    create_domain,
)
from kanlab.ode.preparation import (
    create_discretisation,
    estimate_scales,
    estimate_typical_frequency,
)
from kanlab.ode.runs import Run, split_at_gaps, split_runs
from kanlab.ode.sensors import clean_runs
from kanlab.ode.shooting_stage import ShootingStage, ShootingState
from kanlab.ode.system import System


class Dataset(NamedTuple):
    partitions: list[list[Run]]
    """Interleaved parts of the cleaned runs. Training and the search use the first."""
    discretisation: Discretisation
    notes: list[str]


class ShootingMethod(DiscoveryMethod):
    """Trains the network and the unknowns in `known`. The search for a formula follows.

    Args:
        samples: The approximate number of samples that training and the search use at most.
        solution: `best` is the model that validates best; `network` is always the network.
    """

    loss_terms = ("data", "roughness")

    def __init__(
        self,
        problem_data: System,
        setup: MethodSetup,
        *,
        samples: Count,
        solution: Literal["best", "network"] = "best",
    ) -> None:
        super().__init__(problem_data, setup)
        self.max_sample_count, self.requires_network = samples, solution == "network"
        predictor = self.create_network_predictor() if problem_data.learn else None
        self.state = ShootingState(problem_data, predictor, len(self.seeds))
        self._solution: list[DynamicsPredictor] = []  # In a list, so that it is no submodule.

    def create_stages(self) -> list[Stage]:
        return [ShootingStage(self.state, self.chains, self.setup.loss)]

    @cached_property
    def typical_runs(self) -> list[Run]:
        """All seeds take their frequency from these, so that their grids are equal."""
        return clean_runs(self.system.measurements(0), self.system.states)[0]

    @cached_property
    def datasets(self) -> list[Dataset]:
        """One for each seed."""
        system, datasets = self.system, []
        frequency = estimate_typical_frequency(system, self.typical_runs)
        for seed in self.seeds:
            runs, notes = clean_runs(system.measurements(seed), system.states)
            runs = [part for run in runs for part in split_at_gaps(run, frequency)]
            discretisation = create_discretisation(system, runs, frequency)
            total = sum(discretisation.count_substeps(run).sum() for run in runs)
            count = min(math.ceil(total / self.max_sample_count), len(runs))
            datasets.append(Dataset([runs[k::count] for k in range(count)], discretisation, notes))
        return datasets

    @cached_property
    def chains(self) -> list[Chain]:
        """Each seed's training data. Held-out samples reach neither scales nor frequency."""
        chains = []
        frequency = estimate_typical_frequency(self.system, split_runs(self.typical_runs).training)
        for partitions, discretisation, _ in self.datasets:
            runs = split_runs(partitions[0]).training
            scales = estimate_scales(self.system, runs, frequency)
            chains.append(Chain(runs, replace(discretisation, frequency=frequency, scales=scales)))
        return chains

    def postprocess(self) -> None:
        partitions, discretisation, notes = self.datasets[0]
        network = ShootingStage(self.state, self.chains, self.setup.loss).get_trained_network()
        self.discovery, predictor = conclude_discovery(
            self.system, partitions, discretisation, network, self.requires_network
        )
        self.discovery.notes[:0] = notes
        self._solution = [predictor]

    def get_network_predictor(self) -> NetworkPredictor | None:
        return self.state.predictor

    def get_predictor(self, seed_index: int = 0) -> DynamicsPredictor:
        """Before `postprocess` it is the network, or has no terms if none is learned."""
        if self._solution:
            return self._solution[0]
        rates = self.state.get_known_formulas()[seed_index].derive_known_rates()
        known, domain = KnownDynamics(rates, (), ()), create_domain(self.system)
        return self.state.predictor or FormulaPredictor(domain, known, [], [])
