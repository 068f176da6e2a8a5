"""Every key of a study file, with its default and its limits."""

import re
import unicodedata
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from ablation.errors import suggest

# `ReLU` and `TPE` are how people write these words.
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])
# One spelling for each accent, which macOS would otherwise store apart from its letter.
Name = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$"
    ),
    AfterValidator(lambda name: unicodedata.normalize("NFC", name)),
]

Task = Literal["classify", "denoise"]
FamilyName = Literal["lenet", "convnet", "vgg", "resnet", "unet"]
Kind = Literal[
    "relu", "an", "polynomial", "inhibition", "attention", "ensemble", "noisy",
    "tanh", "sigmoid", "gelu", "silu", "original",
]  # fmt: skip
DenseForm = Literal["bottleneck", "shared"]
Schedule = Literal["cosine", "linear", "one_cycle", "step", "constant"]
Cost = Literal["parameters", "flops", "latency"]
Keep = Literal["front", "all", "none"]
Init = Literal["taylor_sigmoid", "taylor_tanh", "identity", "random"]
Bound = Literal["tanh", "clamp", "none"]
SamplerName = Literal["front", "tpe", "nsga2", "nsga3", "gp", "qmc", "random", "grid"]

TORCHVISION = "torchvision:"
ARGS = "model.args"
IN_MEMORY = "<arrays>"  # stands for the data that a program passes

MAX_ORDER = 9
MAX_PARAMETERS = 500_000_000
MAX_TRIALS = 100_000
MAX_SEEDS = 100
MAX_ARMS = 1_000
MAX_DEPTH = 8
MAX_WIDTH = 64
MAX_CHANNELS = 8_192
DEFAULT_TRIALS = 50
ABLATION_SEEDS = 5


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


def _odd(side: int) -> int:
    if side % 2 == 0:
        raise ValueError("should be odd, so that it has a centre")
    return side


def _or_own(built_in: Any, forms: str) -> AfterValidator:
    """A name with a colon is looked up elsewhere."""

    def check(name: str) -> str:
        if ":" not in name and name.lower() not in get_args(built_in):
            raise ValueError(f"should be built in, or {forms}: {suggest(name.lower(), get_args(built_in))}")
        return name if ":" in name and not name.lower().startswith(TORCHVISION) else name.lower()

    return AfterValidator(check)


def _orders_text(given: Any) -> Any:
    """`{conv1: 2, dense: 6}` and `conv1=2 + dense=6` are one value."""
    if isinstance(given, dict):
        given = "+".join(f"{site}={order}" for site, order in given.items())
    if given is None:
        return None
    text, one = re.sub(r"\s", "", str(given).lower()), rf"[^=+]+=[1-{MAX_ORDER}]"
    if not re.fullmatch(rf"any|{one}(\+{one})*", text):
        raise ValueError(
            f"should be any, or sites with orders up to {MAX_ORDER}, as in {{conv1: 2, dense: 6}}"
        )
    return text


Odd = Annotated[int, AfterValidator(_odd)]
StageWidth = Annotated[
    int | None, Field(ge=1, le=MAX_CHANNELS, description="This stage's channels, in place of the family's.")
]
StageDepth = Annotated[
    int | None, Field(ge=1, le=MAX_DEPTH, description="This stage's, in place of `depth`.")
]


class ModelSettings(Section):
    """Any of these can be searched. Families change some defaults, and `task: denoise` the family."""

    family: Annotated[str, _or_own(FamilyName, "torchvision:NAME or FILE.py:NAME")] = Field(
        "lenet",
        description="A built-in family, `torchvision:NAME`, or your own as `FILE.py:NAME`.",
        examples=list(get_args(FamilyName)),
    )
    args: tuple[tuple[str, Any], ...] = Field((), description="For a model that is not built in, by name.")
    width: float = Field(
        1.0, gt=0, le=MAX_WIDTH, description="Multiplies every width, which is then rounded, to at least 1."
    )
    depth: int | None = Field(1, ge=1, le=MAX_DEPTH, description="Convolutions, or blocks, in each stage.")
    width1: StageWidth = None
    width2: StageWidth = None
    width3: StageWidth = None
    width4: StageWidth = None
    width5: StageWidth = None
    depth1: StageDepth = None
    depth2: StageDepth = None
    depth3: StageDepth = None
    depth4: StageDepth = None
    depth5: StageDepth = None
    dense: int | None = Field(None, ge=0, le=MAX_CHANNELS, description="The hidden dense layer; 0 for none.")
    batch_norm: bool = Field(False, description="Normalises each hidden layer's output, before its bias.")


class ActivationSettings(Section):
    """Any of these can be searched. Each counts only for the kinds that use it."""

    kind: Annotated[str, _or_own(Kind, "FILE.py:NAME")] = Field(
        "an",
        description="What stands at the sites. Your own is `FILE.py:NAME`.",
        examples=list(get_args(Kind)),
    )
    sites: Annotated[str, AnyCase] = Field(
        "all",
        min_length=1,
        description="Names, patterns or groups joined by `+`, or `any` to search the subsets.",
        examples=["all", "conv", "dense", "none", "any"],
    )
    order: int = Field(4, ge=1, le=MAX_ORDER, description="K, the highest power.")
    orders: Annotated[str | None, BeforeValidator(_orders_text)] = Field(
        None, description="Other orders at some sites, as `{conv1: 2, dense: 6}`, or `any` to search each."
    )
    init: Annotated[Init, AnyCase] = Field("taylor_tanh", description="The function a polynomial starts as.")
    bound: Annotated[Bound, AnyCase] = Field("tanh", description="What the powers are taken of.")
    constant_term: bool = Field(True, description="Whether the powers start at 0, or at 1.")
    kernel: Odd = Field(1, ge=1, le=7, description="The odd side of the convolution that gives coefficients.")
    dense_form: Annotated[DenseForm, AnyCase] = Field(
        "bottleneck", description="How a dense site gets its coefficients; shared is the paper's equation 2."
    )
    window: Odd = Field(3, ge=3, le=15, description="The odd side of inhibition's neighbourhood.")
    scale: float = Field(0.25, ge=-100, le=100, description="How much of the neighbours' mean inhibits.")
    noise: float = Field(0.1, ge=0, le=100, description="The standard deviation of `noisy`'s noise.")


class TrainSettings(Section):
    """Any of these can be searched. Families and optimisers change the default rate, decay and dropout."""

    optimizer: Annotated[Literal["adamw", "adam", "sgd"], AnyCase] = Field(
        "adamw", description="`adam` has no decay by default, and `sgd` a rate of 0.1 and a decay of 0.0005."
    )
    epochs: int = Field(24, ge=1, le=10_000, description="Passes over the training images.")
    batch_size: int = Field(
        128,
        ge=1,
        le=65_536,
        description="Images in a step. A partial last batch is filled up, or skipped if it has at most 2% "
        "of the images.",
    )
    lr: float = Field(4e-3, gt=0, le=1e30, description="The highest learning rate.")
    schedule: Annotated[Schedule, AnyCase] = Field(
        "cosine",
        description="`cosine` and `linear` fall to zero, and `cosine` is halved in the first epoch. "
        "`one_cycle` first rises for a quarter of the run. "
        "`step` divides by ten at a half and at three quarters.",
    )
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD's momentum.")
    weight_decay: float = Field(0.1, ge=0, le=1e30, description="On every parameter.")
    dropout: float = Field(0.15, ge=0, lt=1, description="Before each dense layer of a built-in family.")
    clip: float = Field(1.0, ge=0, le=1e30, description="Largest gradient norm; 0 turns clipping off.")
    label_smoothing: float = Field(
        0.0, ge=0, lt=1, description="The share spread over all classes, in the training loss alone."
    )
    flip: bool = Field(False, description="Mirrors half of the training images, left to right.")
    crop: int = Field(
        0, ge=0, le=256, description="Shifts training images by up to this many pixels, filling with zeros."
    )


class DataSettings(Section):
    source: str = Field(
        min_length=1,
        description="A named set, an `.npz` file or a folder of images.",
        examples=["digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "svhn"],
    )
    size: int | None = Field(
        None, ge=1, le=4096, description="Scales and crops a folder's images to this side."
    )
    limit: int | None = Field(None, ge=1, description="Train on at most this many images.")
    validation: float = Field(0.1, gt=0, le=0.5, description="Share of the images kept for validation.")
    noise_variance: float = Field(0.05, gt=0, le=100, description="For denoising, on pixels from 0 to 1.")


class Published(Section):
    """A figure from elsewhere, to set beside the study's own."""

    parameters: int = Field(ge=1, le=10**15, description="Its size.")
    accuracy: float | None = Field(None, ge=0, le=1, description="On test data, as a fraction.")
    mse: float | None = Field(None, gt=0, description="On test data.")
    arm: Name | None = Field(None, description="The arm that reruns it; by default, that of the same name.")


class SearchSettings(Section):
    sampler: Annotated[SamplerName, AnyCase] = Field("front", description="What proposes the configs.")
    stopping: bool = Field(True, description="Ends trials that cannot reach the front; never in a grid.")
    trials: int | None = Field(
        None,
        ge=1,
        le=MAX_TRIALS,
        description="Distinct configs to train, stopped ones too: 50, a whole grid, or with `hours` any.",
    )
    hours: float | None = Field(
        None,
        gt=0,
        le=1e6,
        description="No trial is proposed after this long, summed over starts. Those proposed finish.",
    )
    cost: Annotated[Cost, AnyCase] = Field(
        "parameters", description="What the front trades the score against."
    )
    start: Any = Field(None, description="Configs to train first: settings, or trials of an earlier study.")
    max_parameters: int | None = Field(
        None, ge=1, le=MAX_PARAMETERS, description="Larger configs are turned away untrained."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the sampler, not the training.")


class FaultSettings(Section):
    checkpoint_seconds: float = Field(60, gt=0, le=1e6, description="How often a run sends a checkpoint.")
    hang_seconds: float = Field(600, ge=1, le=1e6, description="A run that stands still so long is ended.")


class EarlierTrial(Section):
    study: Name = Field(description="A study in the same store.")
    trial: int = Field(ge=0, lt=MAX_TRIALS, description="The trial's number.")


class EarlierTrials(Section):
    study: Name = Field(description="A study in the same store.")
    trial: int | None = Field(None, ge=0, lt=MAX_TRIALS, description="By default, all on its front.")


class RateRange(Section):
    low: float = Field(gt=0, description="The lowest rate.")
    high: float = Field(gt=0, description="The highest rate.")
    points: int = Field(5, ge=2, le=20, description="How many rates, evenly spaced in their logarithm.")


class AblateSettings(Section):
    """Stands in place of `search`."""

    reference: EarlierTrial | None = Field(
        None, description="`{study: NAME, trial: N}` in the store gives every setting that the file does not."
    )
    vary: Any = Field(
        None, description="Other values for some settings. `activation.sites: any` gives every subset."
    )
    design: Annotated[Literal["one_at_a_time", "factorial"], AnyCase] = Field(
        "one_at_a_time", description="`factorial` crosses the varied values and the reference's own."
    )
    leave_out: Annotated[Literal["sites"] | None, AnyCase] = Field(
        None, description="An arm for each site, put back to the model's own activation."
    )
    controls: Annotated[tuple[Annotated[Literal["wider", "deeper"], AnyCase], ...], OneOrMore] = Field(
        (), description="ReLU arms grown to the reference's parameter count."
    )
    arms: Any = Field(None, description="Named arms, each with the settings that it changes.")
    tune_lr: Any = Field(
        None,
        description="Rates that every arm tries first: a list, `{low, high, points}`, or `true` for five "
        "from a quarter to four times the reference's.",
    )
    tune_seeds: int = Field(2, ge=1, le=MAX_SEEDS, description="Runs of each arm at each rate.")


class StudySettings(Section):
    """The keys that hold for a whole study."""

    name: Name = Field(description="Names the study.")
    data: DataSettings
    task: Annotated[Task, AnyCase] = Field("classify", description="What is learned.")
    seeds: int = Field(
        3, ge=1, le=MAX_SEEDS, description="Runs of each config; in an ablation, 5 by default."
    )
    search: SearchSettings = SearchSettings()
    faults: FaultSettings = FaultSettings()
    weights: Annotated[Keep, AnyCase] = Field("front", description="Whose trained weights stay on disk.")
    published: dict[Name, Published] = Field({}, description="Figures from elsewhere, by name.")


SEARCHABLE: dict[str, type[Section]] = {
    "model": ModelSettings,
    "activation": ActivationSettings,
    "train": TrainSettings,
}
DEFAULTS = {
    f"{name}.{key}": field.default
    for name, section in SEARCHABLE.items()
    for key, field in section.model_fields.items()
    if f"{name}.{key}" != ARGS
}
SETTING_KEYS = list(DEFAULTS)
# A setting whose default is None is a whole number, but for this one.
TYPES = {key: int if default is None else type(default) for key, default in DEFAULTS.items()} | {
    "activation.orders": str
}
