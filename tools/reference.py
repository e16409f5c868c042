"""A hook of MkDocs: the pages of commands and of Python names, made from the code."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import truthgap
from truthgap.cli import make_app


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "commands.md": ["# Commands", *commands(typer.main.get_command(make_app()), "truthgap")],
        "python.md": ["# Python", "These names of `truthgap` are its public interface.", *python_names()],
    }
    for name, blocks in pages.items():
        files.append(File.generated(config, name, content="\n\n".join(blocks)))
    return files


def commands(command: Any, name: str) -> Iterator[str]:
    if children := getattr(command, "commands", {}):
        for word, child in children.items():
            if not child.hidden:
                yield from commands(child, f"{name} {word}")
        return
    rows = ["| argument | meaning |", "| --- | --- |"]
    for parameter in command.params:
        if not getattr(parameter, "hidden", False):
            spelling = parameter.opts[0] if parameter.param_type_name == "option" else parameter.name.upper()
            meaning = (parameter.help or "").replace("|", "\\|").replace("\n", " ").replace("\\[", "[")
            rows.append(f"| <code style='white-space: nowrap'>{spelling}</code> | {meaning} |")
    yield from (f"## {name}", command.help or "", "\n".join(rows) if rows[2:] else "")


def python_names() -> Iterator[str]:
    stub = ast.parse(Path(truthgap.__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
    homes = {name.name: line.module for line in stub.body if isinstance(line, ast.ImportFrom) for name in line.names}
    for name in sorted(homes, key=str.casefold):
        yield f"::: truthgap.{homes[name]}.{name}"
