"""Every example that a reader is shown runs."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest
from samples import write_image

from lbptorch.cli import main

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```(python|pycon|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, textures, photo, tmp_path, monkeypatch):
    shutil.copytree(textures, tmp_path / "photos")
    write_image(tmp_path / "query.jpg", photo)
    monkeypatch.chdir(tmp_path)
    names = {}
    for kind, code in EXAMPLE.findall(page.read_text()):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        elif kind == "pycon":  # what it prints is checked too
            session = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            assert not doctest.DocTestRunner(verbose=False).run(session, clear_globs=False).failed
            names = session.globs
        else:
            for line in code.splitlines():
                assert main(shlex.split(line.removeprefix("$ lbptorch "))) == 0


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks(path, tmp_path):
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=400)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) >= 2
