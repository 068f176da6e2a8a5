"""Checks a study file, key by key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ablation.spec import own_code
from ablation.spec.ablate import Ablate, read_ablate
from ablation.spec.document import Document, Overrides, StudySource
from ablation.spec.domains import Choices, Domain
from ablation.spec.keys import FAMILY
from ablation.spec.metrics import METRICS
from ablation.spec.reading import (
    blaming,
    check_keys,
    pin_code,
    read_domain,
    read_mapping,
    read_section,
    with_arguments,
)
from ablation.spec.settings import (
    ABLATION_SEEDS,
    DEFAULTS,
    SEARCHABLE,
    DataSettings,
    FaultSettings,
    Published,
    SearchSettings,
    Section,
    StudySettings,
)
from ablation.spec.starts import Start, read_starts

SECTIONS: dict[str, type[Section]] = {
    **SEARCHABLE,
    "data": DataSettings,
    "search": SearchSettings,
    "faults": FaultSettings,
}


@dataclass(frozen=True)
class Study:
    settings: StudySettings
    given: Mapping[str, Domain]  # the settings that the file names
    ablate: Ablate | None
    starts: list[Start]
    document: Document

    @property
    def names_earlier_study(self) -> bool:
        has_reference = self.ablate and self.ablate.settings.reference
        return bool(has_reference or any(not isinstance(start, dict) for start in self.starts))


def read_study(
    source: StudySource,
    overrides: Overrides = (),
    find_stored_code: Callable[[str], own_code.Stored] = lambda name: {},
) -> Study:
    """Reads a study file with its KEY=VALUE overrides. Raises BadInput, naming file, line and key.

    `find_stored_code` takes a study's name. Code that is equivalent to its result keeps the stored reference.
    """
    document = Document.read(source, overrides)
    pinned = pin_code(document, document.values)
    if pinned != document.values and isinstance(name := pinned.get("name"), str):
        pinned = own_code.use_stored_references(pinned, find_stored_code(name.strip()))
    document.values = pinned
    values = dict(document.values)
    check_keys(document, "", values, [*StudySettings.model_fields, *SEARCHABLE, "ablate"])
    if "ablate" in values:
        if "search" in values:
            raise document.error("ablate", "stands in place of search; a study cannot have both")
        values.setdefault("seeds", ABLATION_SEEDS)
    for name, section in SECTIONS.items():
        values[name] = read_section(document, name, values.get(name), section)
    published = read_mapping(
        document, "published", values.get("published"), "LeNet: {parameters: 9, accuracy: 0.7}"
    )
    values["published"] = {
        name: read_section(document, f"published.{name}", each, Published) for name, each in published.items()
    }
    with blaming(document, "", field=True):
        settings = StudySettings.model_validate(
            {k: v for k, v in values.items() if k in StudySettings.model_fields}
        )
    written = {f"{name}.{field}": value for name in SEARCHABLE for field, value in values[name].items()}
    given = {
        key: read_domain(document, key, key, value)
        for key, value in with_arguments(document, "", written).items()
        if value is not None or DEFAULTS.get(key, "") is not None
    }
    _check_task(document, settings)
    if settings.task == "denoise":
        given.setdefault(FAMILY, Choices(("unet",)))
    ablate = read_ablate(document, values["ablate"], given) if "ablate" in values else None
    return Study(settings, given, ablate, read_starts(document, settings.search.start), document)


def _check_task(document: Document, settings: StudySettings) -> None:
    if settings.task != "denoise" and "noise_variance" in settings.data.model_fields_set:
        raise document.error("data.noise_variance", "needs task: denoise")
    wanted = METRICS[settings.task].name
    for name, figure in settings.published.items():
        if [each.name for each in METRICS.values() if getattr(figure, each.name) is not None] != [wanted]:
            raise document.error(
                f"published.{name}", f"needs {wanted}, the one score of task: {settings.task}"
            )
