"""Draws what one trained model has learned."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure

from ablation.analysis.labels import kind_name
from ablation.api import DEFAULT_STORE, StrPath
from ablation.api.models import Models
from ablation.data.dataset import Dataset, Split, stratified_order
from ablation.nn import probing
from ablation.nn.saving import TrainedModel, load
from ablation.report import model_figures
from ablation.report.files import FIGURE_SUFFIXES, check_output, file_name, write_figure
from ablation.report.trial_figures import draw_curves
from ablation.spec.keys import KIND, SITES
from ablation.spec.space import BASELINES, config_of
from ablation.store.entries import Trial

Pictures = Iterator[tuple[str, Callable[[], Figure]]]

_IMAGES = 2
_SAMPLES = 8
_EMBEDDED = 1000
_FEATURE_SITES = 2


def inspect(
    study: str,
    trial: int,
    *,
    output: StrPath | None = None,
    baseline: int | None = None,
    format: Literal["png", "svg", "pdf"] = "png",
    seed: int | None = None,
    retrain: bool = False,
    data: Any = None,
    store: StrPath = DEFAULT_STORE,
) -> dict[str, Path]:
    """Writes the pictures into the folder `output`, and returns their paths by name.

    `baseline` is the trial to set beside it: by default, the study's ReLU trial that is most like it.
    `seed`, `retrain` and `data` are as for `export`.
    """
    folder = Path(output or f"{file_name(study)}-{trial}").expanduser()
    check_output(folder / f"activations.{format}", FIGURE_SUFFIXES)
    models = Models(study, Path(store), retrain, data)
    subject = models.trial(trial)
    other = _most_like(models, subject) if baseline is None else models.trial(baseline)
    loaded = {_name(subject): _load(models, subject, seed)}
    if other and other.seeds_by_merit(models.study.metric):
        # The same seed gives both the same first weights, so their channels can be compared.
        shared = next(iter(loaded.values())).card.seed
        other_seed = shared if shared in other.seeds_by_merit(models.study.metric) else None
        if models.can_give(other, models.run(other, other_seed)):
            loaded[_name(other)] = _load(models, other, other_seed)
        else:
            warnings.warn(
                f"the weights of the baseline, trial {other.number}, were not kept, so only its curves "
                "are drawn; --retrain trains it again",
                stacklevel=2,
            )
    curves = {_name(each): each.curve_table(models.study.metric) for each in (subject, other) if each}
    pictures = dict(_pictures(loaded, subject, models.dataset))
    pictures["training"] = partial(draw_curves, curves, models.study.metric)
    paths = {name: folder / f"{name}.{format}" for name in pictures}
    for name, draw in pictures.items():
        write_figure(draw, paths[name])
    return paths


def _name(trial: Trial) -> str:
    return f"#{trial.number} {kind_name(trial.settings[KIND])}"


def _most_like(models: Models, subject: Trial) -> Trial | None:
    """With the same layers if there is one, else the nearest in size; of equals, the best."""
    study, layout = models.study, config_of(subject.settings).network.layout

    def distance(trial: Trial) -> tuple[bool, float, float]:
        differs = config_of(trial.settings).network.layout != layout
        merit = study.metric.sign * trial.row(study, False)[study.metric.val]
        return differs, abs(np.log(trial.parameters / subject.parameters)), -merit

    candidates = [
        trial
        for trial in models.record.trials(study.name)
        if trial.settings[KIND] in BASELINES
        and subject.settings[KIND] not in BASELINES
        and trial.state(study.seed_range, False) == "complete"
    ]
    return models.trial(min(candidates, key=distance).number) if candidates else None


def _load(models: Models, trial: Trial, seed: int | None) -> TrainedModel:
    with tempfile.TemporaryDirectory() as folder:
        models.write(trial, models.run(trial, seed), file := Path(folder, "model.safetensors"))
        return load(file, run_code=True)  # the store is trusted


def _channels_first(images: Any) -> probing.Floats:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)


def _pictures(models: dict[str, TrainedModel], subject: Trial, dataset: Dataset) -> Pictures:
    """The subject's model comes first."""
    rows = np.arange(len(dataset.test.targets)) if dataset.noise else stratified_order(dataset.test.targets)
    images, targets = dataset.test.take(rows[:_EMBEDDED])
    unit = np.float32(dataset.unit)
    test = Split(images * unit, targets * unit if dataset.noise else targets)
    black, white = (
        dataset.pixel_range if dataset.noise else (float(test.images.min()), float(test.images.max()))
    )

    def shown(images: probing.Floats) -> probing.Floats:
        return (images - black) / (white - black or 1)

    inputs = _channels_first(test.images[:_IMAGES])
    views = {name: probing.view_sites(model, inputs) for name, model in models.items()}
    own = next(iter(views.values()))
    named = (subject.settings[SITES] or "+".join(own)).split("+")
    if chosen := {site: own[site] for site in named if site in own}:
        yield "activations", partial(model_figures.draw_activations, chosen, shown(inputs))
    on_maps = {site: view for site, view in chosen.items() if view.before.ndim == 4}
    if adaptive := {site: view for site, view in on_maps.items() if view.coefficients}:
        yield "coefficients", partial(model_figures.draw_coefficients, adaptive, shown(inputs[0]))
    if sites := list(on_maps or (site for site in own if own[site].before.ndim == 4))[:_FEATURE_SITES]:
        with_sites = {name: each for name, each in views.items() if each}
        yield "features", partial(model_figures.draw_features, with_sites, sites, shown(inputs[0]))
    if dataset.noise:
        noisy, clean = (_channels_first(each[:_SAMPLES]) for each in test)
        samples = {"clean": clean, "noisy": noisy} | {
            name: model.predict(noisy) for name, model in models.items()
        }
        yield (
            "samples",
            partial(model_figures.draw_samples, {name: shown(each) for name, each in samples.items()}),
        )
    elif len(test.targets) > 3:
        places = {name: _embedded(model, test) for name, model in models.items()}
        yield "embedding", partial(model_figures.draw_embeddings, places, test.targets, dataset.classes)


def _embedded(model: TrainedModel, test: Split) -> probing.Floats:
    from sklearn.manifold import TSNE  # slow to import

    features = probing.last_features(model, _channels_first(test.images))
    # From a random start, since PCA fails on a single feature or on constant ones.
    embedding = TSNE(perplexity=min(30, (len(features) - 1) / 3), init="random", random_state=0)
    return np.asarray(embedding.fit_transform(features))
