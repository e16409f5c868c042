"""Write an audit's files, each whole or not at all, and never over the input."""

import json
import os
from pathlib import Path

from truthgap.audit.page import page_of
from truthgap.audit.result import AuditResult
from truthgap.audit.workbook import write_workbook
from truthgap.errors import UserError
from truthgap.files import written_whole
from truthgap.formatting import spreadsheet_safe

SUSPECTS, WORKBOOK, SUMMARY, PAGE = FILES = ("suspects.csv", "suspects.xlsx", "summary.json", "audit.html")


def check_folder(folder: Path, source: Path | None) -> None:
    """Refuse now what would otherwise fail, or do harm, after the training."""
    folder = folder.expanduser().absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise UserError(f"{nearest} is a file, so the audit cannot be written into it. Name a folder (--out).")
    if not os.access(nearest, os.W_OK):
        raise UserError(f"{nearest} cannot be written to. Name another folder (--out).")
    for path in (folder / name for name in FILES):
        if source and source.exists() and path.exists() and path.samefile(source):
            raise UserError(f"The audit would write over its own input, {path}. Name another folder (--out).")


def save(result: AuditResult, folder: Path) -> None:
    check_folder(folder, result.source)
    folder = folder.expanduser()
    with written_whole(folder / SUSPECTS) as partial:
        suspects = result.suspects.assign(score=[float(f"{score:.6g}") for score in result.suspects["score"]])
        spreadsheet_safe(suspects.reset_index(drop=True)).to_csv(partial, index=False, lineterminator="\r\n")
    with written_whole(folder / WORKBOOK) as partial:
        write_workbook(result, partial)
    with written_whole(folder / SUMMARY) as partial:
        partial.write_text(json.dumps(result.values, indent=2) + "\n", encoding="utf-8")
    with written_whole(folder / PAGE) as partial:
        partial.write_text(page_of(result), encoding="utf-8")
