"""The manual's examples, run as they are written."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nbclient
import nbformat
import pytest

import ablation
from ablation.api.planning import CheckedStudy

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    """Each with the file that it is to be saved as, if any, and its language."""
    return re.findall(r"(?:as `(\S+)`:\n\n)?```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_studies_can_be_planned_and_its_links_lead_somewhere(page, tmp_path):
    for study in (text for name, language, text in blocks(page) if language == "yaml" and not name):
        (tmp_path / "study.yaml").write_text(study)
        assert ablation.plan(tmp_path / "study.yaml").trials > 1
    for link, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert anchor in {"", *(re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings)}


@pytest.mark.parametrize("name", ["python.md", "own-models.md"])
def test_a_pages_python_runs(name, capsys):
    for text in (text for _, language, text in blocks(ROOT / "docs" / name) if language == "python"):
        exec(text, {"__name__": "__main__"})
    assert "conv:" in (said := capsys.readouterr().out) or "dense:" in said


def test_the_reference_is_that_of_the_code():
    made = runpy.run_path(ROOT / "docs/make_reference.py")["reference"]()
    assert (ROOT / "docs/reference.md").read_text() == made, "run docs/make_reference.py"


def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "docs/example.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(
        "image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ())
    )
    assert ablation.studies(store=tmp_path / "mlruns")["trials"][0] == 8


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_tutorial_runs_on_an_installed_package(source, tmp_path):
    """In an environment of its own, which borrows the dependencies and cannot see the checkout."""
    clone, work, programs = tmp_path / "clone", tmp_path / "work", tmp_path / "venv/bin"
    for name in ("ablation", "search_spaces"):
        shutil.copytree(
            ROOT / name, clone / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", programs.parent], check=True)
    [packages] = programs.parent.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    work.mkdir()

    def shell(script):
        environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        done = subprocess.run(
            ["bash", "-ec", script], cwd=work, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip, offline = "python -m pip", "--no-deps --no-index --no-build-isolation"
    if source == "wheel":
        shell(f"{pip} wheel {offline} -w ../dist ../clone; {pip} install {offline} -I ../dist/*.whl")
    else:
        shell(
            "cd ../clone; git init; git add .; git -c user.name=test -c user.email=test@localhost commit -m test"
        )
        shell(f"{pip} install {offline} -I git+{clone.as_uri()}")
    shutil.rmtree(clone)
    assert shell("python -c 'import ablation; print(ablation.__file__)'").startswith(str(packages))
    said = shell("ablation plan table-1")
    for name, language, text in blocks(TUTORIAL):
        (work / (name or "block.py")).write_text(text)
        said += "" if name else shell(text if language == "sh" else "python block.py")
    print(said)
    assert "mine: 3 complete. The effects:" in said and "conv:relu, dense:relu" in said
    assert (work / "front.pdf").stat().st_size and "with ANs" in (work / "mine.html").read_text()


@pytest.mark.parametrize("file", sorted(ROOT.glob("search_spaces/**/*.yaml")), ids=lambda file: file.stem)
def test_a_bundled_study_can_be_planned_and_its_arms_have_the_published_sizes(file):
    checked = CheckedStudy(file, ())
    assert checked.settings.name == file.stem
    sizes = {arm.arm: arm.parameters for arm in checked.plan.arms}
    for name, figure in checked.settings.published.items() if sizes else ():
        allowed = 0.01 if "deeper" in name else 0
        assert sizes[figure.arm or name] == pytest.approx(figure.parameters, rel=allowed)
