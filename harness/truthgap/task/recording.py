"""A folder of recordings, and what the page may send to it."""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID, uuid4

import numpy as np
import pandas as pd
from filelock import FileLock
from pydantic import AfterValidator, ConfigDict, Field

from truthgap.analyses.changepoint.data import RECORDING_VERSION, flags
from truthgap.analyses.changepoint.tasks import Sequences
from truthgap.base.config import Config
from truthgap.base.errors import UserError, listing, setting
from truthgap.base.io import expanded, write_atomically
from truthgap.tables import read_table
from truthgap.tables.cells import tidy, word

# --- What the page may send.

MAX_OBSERVATIONS = 500
LONGEST_NAME = 40
# A laptop may sleep through the holidays in mid-session, and a session that is refused would block the page.
DECADE_MS = 3653 * 24 * 3600 * 1000

Milliseconds = Annotated[float, Field(ge=0, le=DECADE_MS, strict=True)]


def problem_with(code: str) -> str | None:
    """Why this is no code, in words for a participant.

    A code is text that no spreadsheet runs or splits, and that the table reader gives back unchanged.
    """
    code = tidy(code)
    if not code:
        return "Type your participant code."
    kinds = [unicodedata.category(character)[0] for character in code]
    for kind, character in zip(kinds, code, strict=True):
        if kind not in "LMN" and character not in " .'’_-":
            return f"A code cannot contain “{character}”. Use letters, digits, spaces and the marks - _ . '"
    if kinds[0] not in "LN":
        return f"A code cannot start with “{code[0]}”. Start with a letter or a digit."
    if len(code) > LONGEST_NAME:
        return f"A code has at most {LONGEST_NAME} characters, and this one has {len(code)}."
    if (read := word(code)) != code:
        return f"A spreadsheet would read “{code}” as {f'“{read}”' if read else 'an empty cell'}. Add a letter to it."
    return None


def _code(given: str) -> str:
    if problem := problem_with(given):
        raise ValueError(problem)
    return tidy(given)


class Start(Config):
    model_config = ConfigDict(coerce_numbers_to_str=False)

    name: Annotated[str, AfterValidator(_code)]
    task: Literal["magnitude", "probability"]


class Response(Config):
    """One observation. Times are counted from the press of Start."""

    estimate: float = Field(ge=0, le=1, strict=True)
    shown_ms: Milliseconds
    answered_ms: Milliseconds
    tab_hidden_ms: Milliseconds


class Submission(Config):
    """A session's responses: all of them, or as many as there were when the page was left."""

    responses: list[Response] = Field(max_length=MAX_OBSERVATIONS)


# --- A folder of recordings: one table of observations, and the sessions that were begun.

COLUMNS = (
    *("subject", "task", "session_idx", "outcome_idx", "outcome", "estimate", "hidden_parameter"),
    *("did_change_point_occur", "sequence_id", "shown_ms", "answered_ms", "tab_hidden_ms", "finished"),
    *("interval_ms", "started_at", "session_id", "recording_version"),
)
_HEADER = ",".join(COLUMNS).encode()


class Begun(Config):
    """A session that the page was given. It is kept on disk, so that a restarted server can still save it."""

    id: UUID
    subject: str
    task: str
    sequence_id: str
    outcome: list[float]
    hidden: list[float]
    change: list[bool]
    interval_ms: int
    started_at: str
    # Noted once it is in the table, so that it is still known when the table has been moved away.
    number: int | None = None
    answered: int = 0


@dataclass(frozen=True)
class Session:
    """What has become of a session. One that is "never saved" may also be running now."""

    id: str
    subject: str
    task: str
    state: Literal["finished", "unfinished", "never saved"]
    answered: int  # observations that have an estimate in the table
    interval_ms: int
    sequence_id: str
    started_at: str
    number: int | None = None  # its session_idx
    moved: bool = False  # it was saved in a table that is no longer there


class RecordingFolder:
    """No file's name comes from a participant. Hold `lock` around each use: other servers may share the folder."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = expanded(folder)
        self.table = self.folder / "observations.csv"
        self._begun = self.folder / ".begun"
        if self.folder.is_file():
            raise UserError(
                f"{folder} is a file. Recordings go into a folder: name one with {setting('out')}.",
                "cannot_write",
                folder=folder,
            )
        self._begun.mkdir(parents=True, exist_ok=True)
        self.lock = FileLock(self._begun / "lock")
        with self.lock:
            # Refuses now, not after somebody has played; and notes what earlier versions saved without a note.
            for session in self._saved():
                if (path := self._begun / f"{session.id}.json").is_file():
                    self._note_saved(Begun.model_validate_json(path.read_bytes()), session.number, session.answered)

    def sessions(self) -> list[Session]:
        """Those in the table, then those of a table that was moved away and those that were never saved."""
        saved = self._saved()
        known = {session.id for session in saved}
        files = [file for file in self._begun.glob("[!.]*.json") if file.stem not in known]
        begun = sorted((Begun.model_validate_json(file.read_bytes()) for file in files), key=lambda b: b.started_at)
        return saved + [_outside_the_table(own) for own in begun]

    def sessions_of(self, name: str) -> tuple[str, list[Session]]:
        """The name as first spelt, since the analysis takes "Ann" and "ann" for one, and that person's sessions."""
        own = [session for session in self.sessions() if _name_key(session.subject) == _name_key(name)]
        return own[0].subject if own else name, own

    def begin(self, subject: str, task: str, sequence: Sequences, sequence_id: str, interval_ms: int) -> Begun:
        begun = Begun(
            id=uuid4(),
            subject=subject,
            task=task,
            sequence_id=sequence_id,
            interval_ms=interval_ms,
            started_at=datetime.now(UTC).isoformat(timespec="seconds"),
            **{field: values.tolist() for field, values in sequence._asdict().items()},
        )
        write_atomically(self._begun / f"{begun.id}.json", begun.model_dump_json().encode())
        return begun

    def begun(self, session_id: UUID) -> Begun | None:
        path = self._begun / f"{session_id}.json"
        return Begun.model_validate_json(path.read_bytes()) if path.is_file() else None

    def save(self, begun: Begun, responses: list[Response]) -> bool:
        """Put a session in the table, and say whether that changed it.

        A session is there once: a report that goes further takes the place of an earlier one, and any other is ignored.
        """
        _check(begun, responses)
        finished = len(responses) == len(begun.outcome)
        subject, own = self.sessions_of(begun.subject)
        saved = [session for session in own if session.task == begun.task and session.number is not None]
        copies = [session for session in saved if session.id == str(begun.id)]
        if any(copy.answered >= len(responses) for copy in copies):
            return False
        session = copies[0].number if copies else max((session.number or 0 for session in saved), default=-1) + 1
        rows = io.StringIO()
        writer = csv.writer(rows, lineterminator="\n")
        # A session left before its first response still gets a row, without estimate or times.
        for index, response in enumerate(responses or [None]):
            estimate, *times = response.model_dump().values() if response else [""] * 4
            writer.writerow(
                [
                    *(subject, begun.task, session, index, begun.outcome[index], estimate, begun.hidden[index]),
                    *(begun.change[index], begun.sequence_id, *times, finished, begun.interval_ms, begun.started_at),
                    *(begun.id, RECORDING_VERSION),
                ]
            )
        lines = self.table.read_bytes().splitlines(keepends=True) if self.table.exists() else [_HEADER]
        its_id = str(begun.id).encode()
        others = b"".join(line for line in lines if its_id not in line).rstrip(b"\r\n")
        write_atomically(self.table, others + b"\n" + rows.getvalue().encode())
        self._note_saved(begun, session, len(responses))
        return True

    def _note_saved(self, begun: Begun, number: int | None, answered: int) -> None:
        if (begun.number, begun.answered) != (number, answered):
            noted = begun.model_copy(update={"number": number, "answered": answered})
            write_atomically(self._begun / f"{begun.id}.json", noted.model_dump_json().encode())

    def _saved(self) -> list[Session]:
        """The sessions that the table holds."""
        if not self.table.exists():
            return []
        content = self.table.read_bytes()
        table = read_table(self.table)
        # Rows are added as UTF-8 with commas, which would ruin a table that a spreadsheet has saved in another form.
        as_written = content.startswith((_HEADER + b"\n", _HEADER + b"\r\n")) and _is_utf8(content)
        if not as_written or (table.numbers("recording_version") != RECORDING_VERSION).any():
            raise UserError(
                f"{self.table} is not a recording as this version writes them; was it saved by another program? "
                f"It was left as it is. Move it away, or record into another folder with {setting('out')}.",
                "damaged_file",
            )
        texts = ("subject", "task", "sequence_id", "started_at")
        rows = pd.DataFrame({column: table.words(column) for column in texts}).assign(
            id=table.words("session_id"),
            number=table.numbers("session_idx").astype(int),
            interval_ms=table.numbers("interval_ms").astype(int),
            state=np.where(flags(table, "finished"), "finished", "unfinished"),
            answered=table.numbers("estimate").notna(),
        )
        facts = [column for column in rows if column != "answered"]
        sessions = rows.groupby(facts, as_index=False, dropna=False).sum().sort_values("number")
        # Earlier versions stored a duplicated tab's session twice: cut short, and then whole.
        return [Session(**row) for row in sessions.drop_duplicates("id", keep="last").to_dict("records")]


def _outside_the_table(begun: Begun) -> Session:
    facts = begun.model_dump(mode="json", exclude={"outcome", "hidden", "change"})
    if begun.number is None:
        return Session(**facts, state="never saved")
    return Session(**facts, state="finished" if begun.answered == len(begun.outcome) else "unfinished", moved=True)


def _check(begun: Begun, responses: list[Response]) -> None:
    if len(responses) > len(begun.outcome):
        raise UserError(
            f"The session has {len(begun.outcome)} observations, but {len(responses)} responses came.", "bad_responses"
        )
    if (np.diff([time for response in responses for time in (response.shown_ms, response.answered_ms)]) < 0).any():
        raise UserError("The times of the responses are out of order.", "bad_responses")


def _name_key(name: str) -> str:
    return name.casefold().removesuffix(".")


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


# --- What the experimenter should know of a folder's sessions.


def never_saved(sessions: Sequence[Session]) -> list[str]:
    lost = [f"{s.subject} ({s.task}, {s.started_at})" for s in sessions if s.state == "never saved"]
    remedy = "Opening the page in the browser that ran them saves what it still holds."
    return [f"Sessions begun and never saved: {listing(lost)}. {remedy}"] if lost else []


def mixed_settings(sessions: Sequence[Session], observations: int, interval_ms: int) -> list[str]:
    """A note if finished sessions were run otherwise than the next ones will be."""
    others = Counter((s.answered, s.interval_ms) for s in sessions if s.state == "finished" and not s.moved)
    del others[observations, interval_ms]
    earlier = "; ".join(f"{n} with {_described(*design)}" for design, n in others.most_common())
    note = (
        f"New sessions have {_described(observations, interval_ms)}, but this folder holds sessions with other "
        f"settings: {earlier}. The analysis pools them, with a note. Record into another folder to keep them apart."
    )
    return [note] if others else []


def _described(observations: int, interval_ms: int) -> str:
    return f"{observations} observations {interval_ms / 1000:g} s apart"
