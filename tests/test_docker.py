import re
import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deployment import DOCKER, SERVICES, image_variables


def pins(file):
    lines = (line.split("==") for line in file.read_text().splitlines()[1:])
    return {canonicalize_name(name): version for name, version in lines}


def test_the_images_pin_every_dependency_at_its_tested_version():
    project = tomllib.loads((DOCKER.parent / "pyproject.toml").read_text())["project"]
    pinned, tested = pins(DOCKER / "pins.txt"), pins(DOCKER.parent / "constraints.txt")
    for requirement in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["cluster"]
    ):
        name = canonicalize_name(requirement.name)
        assert pinned[name] == tested[name] and pinned[name] in requirement.specifier
    *_, cluster = yaml.safe_load_all((DOCKER / "kuberay.yaml").read_text())
    assert cluster["spec"]["rayVersion"] == pinned["ray"]


def test_the_images_are_not_root_and_copy_only_what_they_are_sent():
    text, sent = (DOCKER / "Dockerfile").read_text(), (DOCKER / "Dockerfile.dockerignore").read_text().split()
    assert [re.findall(r"^USER (.*)", stage, re.MULTILINE) for stage in text.split("\nFROM ")[2:]] == [
        ["1000"]
    ] * 2
    for source in " ".join(re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE)).split():
        assert f"!{source}" in sent and (DOCKER.parent / source).exists()


def test_compose_keeps_its_ports_on_loopback_and_the_database_from_the_workers():
    assert image_variables()["RAY_AUTH_MODE"] == "token"
    for service in SERVICES.values():
        assert service["healthcheck"]["test"] and service["volumes"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    assert not set(SERVICES["worker"]["networks"]) & set(SERVICES["postgres"]["networks"])
    assert list(SERVICES["worker"]["environment"]) == ["RAY_AUTH_TOKEN"]
