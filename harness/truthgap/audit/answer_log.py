"""Every answer that an audit's folder has been given, in `checked/answers.json`, beside a copy of each file."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from truthgap.audit.row_identity import SeenRow
from truthgap.base.errors import Note, UserError
from truthgap.base.io import write_atomically
from truthgap.base.outputs import one_writer

KEPT, LOG_FILE = "checked", "answers.json"
FORMAT, VERSION = "truthgap.answers", 2  # version 1 was the copies of the files alone


@dataclass(frozen=True)
class Answer:
    row: SeenRow
    label: str | None  # empty if the reviewer could not tell; None if an earlier answer was taken back
    time: tuple[float, float]  # when it was given, and when its file was saved, in seconds since 1970
    where: str  # its place, for a message
    file: str = ""  # the checksum of its file
    column: str = ""  # or the table's own column that holds it


@dataclass(frozen=True)
class AnswerFile:
    name: str
    checksum: str
    saved: float


@dataclass(frozen=True)
class AnswerLog:
    review_id: str = ""  # under which a browser keeps the answers to this table's reviews
    label_column: str = ""
    files: list[AnswerFile] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    asked: dict[str, SeenRow] = field(default_factory=dict)  # by key, since the page's downloads carry no cells
    aimed: dict[str, bool] = field(default_factory=dict)  # by key: whether it was picked as likely wrong

    @classmethod
    def read(cls, folder: Path | None) -> Self:
        if folder is None or not (path := folder / KEPT / LOG_FILE).exists():
            return cls()
        try:
            content = json.loads(path.read_bytes())
            if content["version"] <= VERSION:
                return TypeAdapter(cls).validate_python(content["log"])
        except (ValueError, KeyError, TypeError):
            raise UserError(
                f"{path} is damaged. Move it away, and the files beside it are read again.", "damaged_file", path=path
            ) from None
        raise UserError(f"{path} was written by a newer truthgap. Upgrade to read it.", "newer_format", path=path)

    def add_to(self, folder: Path, contents: dict[AnswerFile, bytes]) -> list[Note]:
        """Join it with the folder's log, copy the files that the folder lacks, and return a note on each."""
        if not (self.answers or self.asked or self.files):
            return []
        with one_writer():
            stored, notes = AnswerLog.read(folder), []
            files = list(stored.files)
            for file, content in contents.items():
                name = next((each.name for each in files if each.checksum == file.checksum), None)
                if name is None:
                    name, is_new = _copy(file, content, folder / KEPT)
                    notes += (
                        [Note(f"Your answers in {file.name} are kept as {folder / KEPT / name}.", "answers_kept")]
                        if is_new
                        else []
                    )
                if (kept := replace(file, name=name)) not in files:
                    files.append(kept)
            answers = {_identity(answer): answer for answer in (*stored.answers, *self.answers)}
            asked, aimed = stored.asked | self.asked, stored.aimed | self.aimed
            joined = replace(self, files=files, answers=list(answers.values()), asked=asked, aimed=aimed)
            if joined != stored:
                log = TypeAdapter(AnswerLog).dump_python(joined, mode="json")
                write_atomically(
                    folder / KEPT / LOG_FILE, json.dumps({"format": FORMAT, "version": VERSION, "log": log})
                )
        return notes

    def lacks_answers_of(self, other: "AnswerLog") -> bool:
        return not set(map(_identity, other.answers)) <= set(map(_identity, self.answers))


def _identity(answer: Answer) -> tuple[object, ...]:
    return answer.row.key, answer.where, answer.label, answer.time, answer.file


def _copy(file: AnswerFile, content: bytes, folder: Path) -> tuple[str, bool]:
    """The name of the file's copy, and whether it had to be made."""
    if (folder / file.name).is_file() and (folder / file.name).read_bytes() == content:
        return file.name, False
    numbers = [int(number) for other in folder.glob("*") if (number := other.name.partition("-")[0]).isdecimal()]
    path = folder / f"{max(numbers, default=0) + 1}-{file.name}"
    write_atomically(path, content)
    os.utime(path, (file.saved, file.saved))
    return path.name, True
