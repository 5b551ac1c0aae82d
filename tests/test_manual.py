"""The notebooks and the manual's Python examples run, its links resolve, and its API index is complete."""

import re
import shlex
from contextlib import nullcontext
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import gpusvm
from tests.docs_namespace import create_namespace

# `pytest -m gpu` collects this module on hosts that lack these packages.
nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
sybil = pytest.importorskip("sybil")
markdown_parsers = pytest.importorskip("sybil.parsers.markdown")

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
SMALL_PARAMETERS = "max_fit_seconds = 10\nmax_rows = 2000"


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def read_markdown(path):
    if path.suffix != ".ipynb":
        return path.read_text(encoding="utf-8")
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")


def get_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_images(notebook):
    return sum("image/png" in output.get("data", {}) for output in get_outputs(notebook))


@parametrize_paths([page for page in PAGES if "```python" in read_markdown(page)])
def test_examples_run(path, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    request.addfinalizer(lambda: plt.close("all"))
    document = sybil.Sybil([markdown_parsers.PythonCodeBlockParser()]).parse(path)
    examples = list(document.examples())
    source = "".join(example.parsed for example in examples)
    assert len(examples) == read_markdown(path).count("```python")
    if "import cupy" in source:
        request.getfixturevalue("emulated")

    # The README's examples must run in a new interpreter, so they get an empty namespace.
    with nullcontext({}) if path == README else create_namespace(source) as namespace:
        document.namespace.update(namespace)
        for example in examples:
            example.evaluate()


def test_readme_first_command_classifies_digits(capsys):
    arguments = re.search(r"python -c (.*)", read_markdown(README))[1]
    exec(shlex.split(arguments)[0], {})
    assert float(capsys.readouterr().out) > 0.95


def test_readme_test_command_matches_ci():
    command = re.search(r"uv run pytest.*", read_markdown(README))[0]
    assert command in (ROOT / ".ci/run").read_text(encoding="utf-8").splitlines()


@parametrize_paths(NOTEBOOKS)
def test_notebook_runs_and_draws_as_many_images_as_it_stores(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel then draws inline
    notebook = nbformat.read(path, 4)
    stored_image_count = count_images(notebook)
    assert [output for output in get_outputs(notebook) if output.get("name") == "stderr"] == []
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", []):
            cell.source = SMALL_PARAMETERS

    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)

    assert count_images(notebook) == stored_image_count > 0


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_markdown(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_paths(PAGES + NOTEBOOKS)
def test_links_resolve(path):
    for relative_path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_markdown(path)):
        target = path.parent / relative_path if relative_path else path
        assert target.exists(), relative_path
        assert not anchor or anchor in find_anchors(target), f"{relative_path}#{anchor}"


def test_readme_links_to_every_page_and_notebook():
    paths = [path.relative_to(ROOT).as_posix() for path in PAGES + NOTEBOOKS if path != README]
    assert [path for path in paths if f"({path})" not in read_markdown(README)] == []


def test_api_index_lists_every_public_name():
    names = [name for module in (gpusvm, gpusvm.io, gpusvm.kernels, gpusvm.plot) for name in module.__all__]
    assert [name for name in names if f"`{name}`" not in read_markdown(ROOT / "docs/api.md")] == []
