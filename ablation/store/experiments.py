"""Finds a study's experiment in MLflow, or makes it."""

from contextlib import suppress
from typing import TYPE_CHECKING

from ablation.store import tracking
from ablation.store.entries import StudyEntry
from ablation.store.record import Record
from ablation.store.servers import tracking_server

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

KEY = "mlflow.ablation.key"  # the tag by which a trial finds its run
_ORIGIN = "mlflow.ablation.origin"  # the tag by which a study finds its experiment, whatever that is named


def open_experiment(client: MlflowClient, record: Record, study: StudyEntry) -> str:
    """Returns its id. The name may be taken by another study's experiment, which is left alone."""
    from mlflow.entities import ViewType

    is_shared, origin = bool(tracking_server()), study.description["origin"]
    location = None if is_shared else f"{tracking.artifact_root(record.folder)}/{study.directory_name}"
    tagged = client.search_experiments(ViewType.ALL, filter_string=f"tags.`{_ORIGIN}` = '{origin}'")
    experiment = tagged[0] if tagged else client.get_experiment_by_name(study.name)
    if not (experiment and _belongs_to(experiment, study)):
        is_name_free = experiment is None or _rename_if_archived(client, record, experiment)
        # Without the first tag the UI opens on its view for language models.
        tags = {"mlflow.experimentKind": "custom_model_development", _ORIGIN: origin}
        name = study.name if is_name_free else f"{study.name} ({origin[:8]})"
        return str(client.create_experiment(name, location, tags))
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    if not tagged:
        client.set_experiment_tag(experiment.experiment_id, _ORIGIN, origin)
    if location and experiment.artifact_location != location:
        tracking.relocate_artifacts(record.folder, experiment.experiment_id, location, KEY)
    return str(experiment.experiment_id)


def _belongs_to(experiment: Experiment, study: StudyEntry) -> bool:
    """Stores of release 0.3.0 and earlier have experiments without an origin, and so has MLflow's own."""
    origin = study.description["origin"]
    may_be_untagged = not tracking_server() and (study.directory_name != origin or study.name == "Default")
    return bool(experiment.tags.get(_ORIGIN, origin if may_be_untagged else None) == origin)


def _rename_if_archived(client: MlflowClient, record: Record, experiment: Experiment) -> bool:
    """Give the experiment of an archived study that study's new name. Returns whether it did."""
    from mlflow.exceptions import MlflowException

    for study in record.studies():
        if study.description.get("former_name") == experiment.name and _belongs_to(experiment, study):
            with suppress(MlflowException):  # the experiment is deleted, or the new name is taken
                client.rename_experiment(experiment.experiment_id, study.name)
                return True
    return False
