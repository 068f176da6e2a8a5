"""What a study begins with: an ablation's earlier reference, or a search's first configs."""

from pathlib import Path

from ablation.errors import BadInput
from ablation.spec import own_code
from ablation.spec.checks import misfits
from ablation.spec.config import Config, Settings
from ablation.spec.document import Document
from ablation.spec.domains import Domain
from ablation.spec.keys import KIND
from ablation.spec.settings import MAX_PARAMETERS, EarlierTrial, EarlierTrials
from ablation.spec.shape import DataShape
from ablation.spec.space import OutsideSpace, Space, fixed
from ablation.spec.starts import AT, start_in
from ablation.spec.study import Study


def inherited(study: Study, store: Path) -> dict[str, Domain]:
    """The settings of the earlier trial that is an ablation's reference."""
    if not (earlier := study.ablate and study.ablate.settings.reference):
        return {}
    [settings] = _stored_settings(study.document, "ablate.reference", earlier, store)
    return fixed(settings)


def start_configs(study: Study, space: Space, shape: DataShape, store: Path) -> list[Config]:
    """An earlier trial gives only its kind and the searched settings. A front gives the trials that fit."""
    limit, configs = study.settings.search.max_parameters or MAX_PARAMETERS, []
    for start in study.starts:
        if isinstance(start, dict):
            for key, problem in misfits(space.changed(start), shape, start):
                raise study.document.error(f"{AT}.{key}", problem)
            wanted = [start]
        else:
            stored, keys = _stored_settings(study.document, AT, start, store), (KIND, *space.searched)
            wanted = [{key: each[key] for key in keys if each.get(key) is not None} for each in stored]
        outcomes = [_admit(space, shape, limit, settings) for settings in wanted]
        if not (admitted := [each for each in outcomes if isinstance(each, Config)]):
            raise study.document.error(AT, str(outcomes[0]))
        configs += admitted
    return configs


def _admit(space: Space, shape: DataShape, limit: int, settings: Settings) -> Config | str:
    """The config, or why the search cannot train it."""
    from ablation.nn.cost import count_parameters  # this loads torch

    try:
        config = start_in(space, settings)
    except OutsideSpace as outside:
        return f"has a value of {outside.args[0]} that the file does not allow"
    size = count_parameters(config.network, shape)
    return config if size <= limit else f"has {size:,} parameters, and the limit is {limit:,}"


def _stored_settings(
    document: Document, at: str, earlier: EarlierTrial | EarlierTrials, store: Path
) -> list[Settings]:
    # These load pandas and SQLAlchemy.
    from ablation.analysis.pareto import front
    from ablation.store.record import Record

    record = Record(store)
    try:
        entry = record.study(earlier.study)
    except BadInput as error:
        raise document.error(f"{at}.study", f"cannot be used: {error}") from None
    own_code.remember(entry.description["code"])
    numbers = front(record.table(entry))["trial"].tolist() if earlier.trial is None else [earlier.trial]
    if not numbers:
        raise document.error(f"{at}.study", "has no front yet")
    if not (found := record.trials(entry.name, numbers)):
        raise document.error(f"{at}.trial", f"is no trial of {earlier.study}; got {earlier.trial}")
    return [each.settings for each in found]
