"""What decides a run's result besides its config, data, seed and device type, and how that has changed."""

from dataclasses import replace

from ablation.nn.families.foreign import outline
from ablation.spec import own_code
from ablation.spec.config import Config, Provenance, digest
from ablation.spec.dependencies import LIBRARY, MODULE, find_dependencies
from ablation.spec.families import SITE_DISCOVERY_VERSION, ForeignLayout
from ablation.spec.keys import is_built_in
from ablation.spec.shape import DataShape
from ablation.spec.sites import select_sites
from ablation.store.entries import StudyEntry
from ablation.train.job import RunResult
from ablation.train.versions import TRAINING_CHANGES, get_training_version

_TRAINING, _SITES = "training version", "sites"


class ProvenanceTracker:
    """Gives the provenance that a study's runs have if they are trained now."""

    def __init__(self, study: StudyEntry) -> None:
        self._shape = DataShape(**study.description["shape"])
        self._train_count: int = study.description["images"]["train"]
        self._provenances: dict[str, Provenance] = {}

    def get_provenance(self, config: Config) -> Provenance:
        """It is empty for a built-in config in training version 1."""
        if config.identity not in self._provenances:
            version = get_training_version(config, self._train_count)
            provenance = {_TRAINING: str(version)} if version > 1 else {}
            if not is_built_in(config.settings):
                provenance |= self._find_code(config) | self._describe_sites(config, SITE_DISCOVERY_VERSION)
            self._provenances[config.identity] = provenance
        return self._provenances[config.identity]

    def list_changes(self, config: Config, run: RunResult) -> list[str]:
        """Return why training `run` now could give another result. The run needs its environment."""
        current = self.get_provenance(config)
        stored = self._infer_provenance(config, run) if run.provenance is None else run.provenance
        keys = sorted(key for key in stored | current if stored.get(key) != current.get(key))
        return [_describe_change(key, stored.get(key), current.get(key)) for key in keys]

    def list_edited_modules(self, config: Config, run: RunResult) -> list[str]:
        """Return the user's imported modules whose source has changed since `run`."""
        current, stored = self.get_provenance(config), run.provenance or {}
        keys = (key for key in stored.keys() & current.keys() if stored[key] != current[key])
        return sorted(key.removeprefix(MODULE) for key in keys if key.startswith(MODULE))

    def _find_code(self, config: Config) -> Provenance:
        values, layout = config.settings.values(), config.network.layout
        modules = own_code.list_external_imports(values) | {"torch"}
        if isinstance(layout, ForeignLayout):  # a registry or a library may import what no statement names
            codes = own_code.code_of(values).values()
            layer_modules = outline(layout, self._shape).layer_modules
            modules |= {
                name for name in layer_modules if not any(code.contains_module(name) for code in codes)
            }
        return find_dependencies(modules)

    def _describe_sites(self, config: Config, discovery_version: int) -> Provenance:
        layout, activation = config.network.layout, config.network.activation
        if not (isinstance(layout, ForeignLayout) and activation):
            return {}
        sites = outline(replace(layout, discovery_version=discovery_version), self._shape).sites
        names = select_sites("+".join(activation.sites), sites)
        return {_SITES: digest({name: sites[name].as_seen_by(activation.options) for name in names})[:12]}

    def _infer_provenance(self, config: Config, run: RunResult) -> Provenance:
        """For a run of store formats 1 to 3. It has training version 1, and some libraries' versions."""
        if is_built_in(config.settings):
            return {}
        recorded = {LIBRARY + name: version.partition("+")[0] for name, version in run.environment.items()}
        libraries = {key: recorded[key] for key in recorded.keys() & self.get_provenance(config).keys()}
        return libraries | self._describe_sites(config, discovery_version=1)


def _describe_change(key: str, stored: str | None, current: str | None) -> str:
    if key == _TRAINING:
        change = TRAINING_CHANGES.get(int(current or 1))
        is_newer = int(stored or 1) > int(current or 1)
        return change.description if change and not is_newer else "a newer release trained them differently"
    if key == _SITES:
        return "the model's activation sites, or their channels, have changed"
    if stored is None:
        return f"the model imports the {key}, which was not recorded with them"
    if current is None:
        return f"the {key} can no longer be imported"
    return (
        f"the {key} was {stored} and is now {current}" if key.startswith(LIBRARY) else f"the {key} was edited"
    )
