"""Inspectors that are found as installed ones are, through a dist-info folder."""

import os
import tomllib
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "retrieval_inspector"


def install_inspectors(folder, monkeypatch, **more):
    """The example, under the entry points that it declares, and any others."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    [(group, entries)] = project["entry-points"].items()
    (info := folder / "retrieval_inspector-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1.0\n"
    )
    lines = (f"{name} = {target}\n" for name, target in (entries | more).items())
    (info / "entry_points.txt").write_text(f"[{group}]\n{''.join(lines)}")
    for path in (folder, EXAMPLE):
        monkeypatch.syspath_prepend(path)
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)
