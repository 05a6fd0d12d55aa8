"""A result's explanation of how training ended, and of which settings to change."""

from kanlab.config.schema import Settings
from kanlab.core.problem import Assessment
from kanlab.core.stage import Termination
from kanlab.training.state import SeedLog


def explain_divergence(settings: Settings, step_count: int, failure: str) -> str:
    """`failure` names the non-finite term and its point. It is empty if only weights overflowed."""
    cause = f"at step {step_count}, {failure or 'a weight was not finite'}."
    if step_count > 1 and "lr" in settings.optimizer:
        return f"{cause} Lower optimizer.lr={settings.optimizer['lr']}."
    return f"{cause} Check that the problem's formulas and their derivatives are finite there."


def _list_remedies(settings: Settings, reached_step_limit: bool) -> list[str]:
    remedies = ["more steps"] * reached_step_limit
    if settings.choices.get("optimizer") != "lm":
        remedies.append("optimizer=lm")
    if settings.trainer["precision"] != "64-true":
        remedies.append("trainer.precision=64-true")
    if not reached_step_limit:
        keys = [key for key in ("grid", "width") if key in settings.model]
        remedies += [*(f"a larger model.{key}" for key in keys), "another seed"]
    return remedies


def add_training_advice(
    assessment: Assessment, settings: Settings, step_count: int, log: SeedLog
) -> None:
    """State whether a limit ended training, and suggest only the options that could help."""
    sentences = []
    if step_count >= settings.steps:
        sentences.append(f"Training used all of steps={settings.steps}.")
    elif log.has_termination(Termination.TIME_LIMIT):
        sentences.append(f"trainer.max_time stopped training after {step_count} steps.")
    elif log.has_termination(Termination.TRAINER_STOP):
        sentences.append(f"The Trainer or a callback stopped training after {step_count} steps.")
    elif log.has_termination(Termination.STEP_BUDGET):
        sentences.append(f"A stage used all of its share of steps={settings.steps}.")
    if assessment.failure_reason is None:
        assessment.notes += sentences
        return
    if assessment.is_approximation_error:
        sentences.append(f"Try {', or '.join(_list_remedies(settings, bool(sentences)))}.")
    assessment.failure_reason = " ".join([assessment.failure_reason, *sentences])
