"""`plan` loads users' code as they wrote it, and refuses what `run` could not train."""

import pytest

import ablation
from tests.helpers import command

NETWORK = """
import torch
from torch import nn


class Network(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.hidden, self.norm, self.head = nn.Linear(768, 4), nn.BatchNorm1d(4), nn.Linear(4, num_classes)
        {setup}

    def forward(self, images):
        x = self.hidden(images.flatten(1)).relu()
        return {output}
"""


@pytest.mark.parametrize(
    ("setup", "output", "overrides", "message"),
    [
        ("", "self.head(self.norm(x))", ["train.batch_size=[1, 32]"], "training .* on a batch of 1 .*more than 1 value"),
        ("", "self.head(self.norm(x))", ["data.limit=1"], "training .* on a batch of 1 "),
        ("", "self.head(x).squeeze()", ["train.batch_size=13"], "evaluating .* on a batch of 1 "),
        ("", "self.head(x.view(2, -1, 4).flatten(0, 1))", ["train.batch_size=15"], "on a batch of 15 "),
        ("", "self.head(x[:, :3] if self.training else x)", [], "training .*RuntimeError at network.py:14"),
        ("", "self.head(x).detach()", [], "training .*does not require grad"),
        ("self.scale = self.norm.weight.exp()", "self.head(x * self.scale)", [], "a second time"),
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:the model cannot be traced")
def test_untrainable_model_is_refused(study_file, tmp_path, setup, output, overrides, message):
    (tmp_path / "network.py").write_text(NETWORK.format(setup=setup, output=output))
    study = study_file("model: {family: network.py:Network}\nactivation: {kind: original}")
    for function in (ablation.plan, ablation.run):
        with pytest.raises(ablation.BadInput, match=message):
            function(study, overrides, store=tmp_path / "store")


def test_batch_size_that_never_occurs_is_not_checked(study_file, tmp_path):
    (tmp_path / "network.py").write_text(
        NETWORK.format(setup="", output="self.head(self.norm(x[:, None].squeeze()))")
    )
    assert ablation.plan(study_file("model: {family: network.py:Network}"), store=tmp_path).sites == (
        "dense:relu",
    )


def test_batch_norm_needs_two_images(study_file):
    with pytest.raises(ablation.BadInput, match="leaves 1 training image"):
        ablation.plan(study_file("model: {family: convnet}"), ["data.limit=1"])


def test_empty_validation_split_of_named_set():
    with pytest.raises(ablation.BadInput, match="too few"):
        ablation.plan({"name": "s", "data": {"source": "digits", "validation": 1e-5}})


@pytest.mark.parametrize("has_initialisers", [True, False])
@pytest.mark.parametrize(
    ("package", "statement"),
    [
        ("project", "from .sibling import WIDTH"),
        ("project", "from ..settings import WIDTH"),
        ("project", "from project.settings import WIDTH"),
        ("project", "from sibling import WIDTH"),
        ("project", "from ..settings import WIDTH; import sibling"),
        ("ablation", "from ..settings import WIDTH; from ablation.nn import Polynomial"),
        ("my-project.v2", "from ..settings import WIDTH"),
    ],
)
def test_model_in_package(study_file, tmp_path, package, statement, has_initialisers):
    (models := tmp_path / package / "models").mkdir(parents=True)
    for directory in (models, models.parent) if has_initialisers else ():
        (directory / "__init__.py").touch()
    for file in (models / "sibling.py", models.parent / "settings.py"):
        file.write_text("WIDTH = 3")
    (models / "network.py").write_text(
        f"from torch import nn\n{statement}\n"
        "def build(): return nn.Sequential(nn.Flatten(), nn.Linear(768, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 4))"
    )
    study = study_file(f"model: {{family: {package}/models/network.py:build}}\nactivation: {{kind: relu}}")
    assert ablation.plan(study, store=tmp_path).parameters["max"] == 769 * 3 + 16


def test_loading_prints_no_false_alarm(study_file, tmp_path):
    setup = "import torchvision; self.head.load_state_dict({k: torch.zeros(v.shape, device='cpu') for k, v in self.head.state_dict().items()})"
    (tmp_path / "network.py").write_text(NETWORK.format(setup=setup, output="self.head(x)"))
    assert command("plan", study_file("model: {family: network.py:Network}"), cwd=tmp_path).stderr == ""
