"""The W&B workspace: convergence, ablations, models, and the seeds that are not ok."""

from typing import Any

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from kanlab.errors import UserError
from kanlab.report.wandb_tracker import is_logged_in


def create_workspace(
    entity: str, project: str, group: str | None, metric: str
) -> workspaces.Workspace:
    final, log = panels.SummaryMetric(metric), "_r2" not in metric
    model = panels.Config("choices.model")

    def plot_curve(name: str, log_y: bool) -> panels.LinePlot:
        return panels.LinePlot(
            title=f"{name}: median and range", x="step", y=[name], log_y=log_y,
            groupby=model, groupby_aggfunc="median", groupby_rangefunc="minmax",
        )  # fmt: skip

    def plot_against(x: panels.Config | panels.SummaryMetric) -> panels.ScatterPlot:
        return panels.ScatterPlot(title=f"{metric} against {x.name}", x=x, y=final, log_y=log)

    def show_images(*names: str) -> list[panels.MediaBrowser]:
        return [
            panels.MediaBrowser(media_keys=[f"summary/{name}"], num_columns=1) for name in names
        ]

    sizes = [panels.Config(f"model.{key}") for key in ("grid", "width", "depth")]
    columns = [panels.ParallelCoordinatesPlotColumn(key) for key in sizes]
    columns.append(panels.ParallelCoordinatesPlotColumn(final, log=log))
    sections: dict[str, list[Any]] = {
        "Convergence": [plot_curve("loss", True), *show_images("curves")],
        "Ablations": [
            *map(plot_against, sizes[:2]),
            panels.ParallelCoordinatesPlot(columns=columns),
        ],
        "Models": [
            *(plot_against(panels.SummaryMetric(cost)) for cost in ("parameters", "train_seconds")),
            panels.BarPlot(
                title=f"median {metric}", metrics=[metric], groupby=model, groupby_aggfunc="median"
            ),
            *show_images("spread"),
            panels.WeavePanelSummaryTable(table_name="tables/statistics"),
        ],
        "Failed seeds": [
            panels.BarPlot(
                title="seeds that are not ok",
                metrics=["not_ok"],
                groupby=model,
                groupby_aggfunc="sum",
            ),
            panels.ScatterPlot(
                title="not ok, by seed", x=panels.Config("seed"), y=panels.SummaryMetric("not_ok")
            ),
            panels.WeavePanelSummaryTable(table_name="tables/runs"),
        ],
    }
    if metric in ("rel_l2", "discovery_r2"):  # Only errors against the truth have a history.
        sections["Convergence"].insert(0, plot_curve(metric, log))
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"kanlab {group or ''}".strip(),
        sections=[
            workspaces.Section(name=name, panels=displayed, is_open=True)
            for name, displayed in sections.items()
        ],
        runset_settings=workspaces.RunsetSettings(
            filters=[workspaces.Metric("Group") == group] if group else []
        ),
    )


def publish_dashboard(entity: str | None, project: str, group: str | None, metric: str) -> str:
    """Create the dashboard, and return its address."""
    if not is_logged_in():
        raise UserError("a dashboard needs a W&B account. Run `wandb login` first.")
    try:
        entity = entity or str(wandb.Api().default_entity)
        return str(create_workspace(entity, project, group, metric).save().url)
    except (wandb.Error, ValueError) as error:
        raise UserError(f"W&B refused the dashboard: {error}") from None
