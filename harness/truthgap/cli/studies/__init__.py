"""Each study's flags, in a module with a function `command`, and the printing that they share."""

from pathlib import Path
from typing import Any

from truthgap.cli.printing import print_json, print_result, say


def run_study(
    study: str,
    path: str | Path | None,
    *,
    as_json: bool,
    out: Path | None,
    printed: set[str] | None = None,
    **options: Any,
) -> None:
    """Call `truthgap.analyze` with `options`, and print or export what it returns.

    `printed` names the tables for the terminal, if a study has too many.
    """
    from truthgap.analyses.run import analyze
    from truthgap.base.outputs import check_folder
    from truthgap.results.export import export_result

    if out:
        check_folder(out, kind="study")
    result = analyze(study, path, progress=say, **options)
    if out:
        inputs = [each for each in (path, *options.values()) if isinstance(each, Path)]
        for note in export_result(result, out, inputs=inputs):
            say(note)
        say(f"Wrote the tables and figures to {out}" + (f"; open {out / 'index.html'}" if result.methods else ""))
    if as_json:
        for note in result.notes:
            say(note)
        print_json(result.values)
        return
    print_result(f"{study}: {result.source}", result, printed)
