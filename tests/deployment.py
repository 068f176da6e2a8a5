"""What docker/ says, for tests that check it or run it as plain processes."""

import re
import shlex
from pathlib import Path

import yaml

DOCKER = Path(__file__).parent.parent / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


def image_variables():
    instructions = (DOCKER / "Dockerfile").read_text().replace("\\\n", " ")
    words = shlex.split(" ".join(re.findall(r"^ENV (.*)", instructions, re.MULTILINE)))
    return dict(word.split("=", 1) for word in words)


def service_variables(name, dotenv):
    given = SERVICES[name]["environment"].items()
    filled = {key: re.sub(r"\$\{(\w+):\?.*\}", lambda found: dotenv[found[1]], text) for key, text in given}
    return image_variables() | filled
