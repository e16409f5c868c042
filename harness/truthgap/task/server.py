"""The server of the browser task. It listens on loopback and answers only its own page."""

import socket
from collections import Counter
from pathlib import Path
from threading import Lock
from typing import Annotated, Any
from uuid import UUID

import numpy as np
from flask import Flask, Response, abort, request, send_from_directory
from matplotlib.axes import Axes
from pydantic import Field
from werkzeug.exceptions import HTTPException
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from truthgap.analyses.changepoint.data import read_sessions
from truthgap.analyses.changepoint.figures import OBSERVER, PEOPLE, draw_session, label_lags
from truthgap.analyses.changepoint.measures import Windows
from truthgap.analyses.changepoint.sessions import Floats, mean_of_known
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import SESSION_LENGTH, Sequences, apparent_learning_rate
from truthgap.base.config import Config, validate
from truthgap.base.errors import UserError, setting
from truthgap.base.hashing import generator
from truthgap.base.progress import Progress, silent
from truthgap.base.settings import Flag
from truthgap.results.figures import Figure, band, house_style, legend, panels
from truthgap.task.recording import (
    MAX_OBSERVATIONS,
    RecordingFolder,
    Start,
    Submission,
    mixed_settings,
    never_saved,
    problem_with,
)

# --- What a person is shown after a session: a score, the hidden values, and their learning rate.


def score(estimate: Floats, normative: Floats, hidden: Floats) -> int:
    """The observer's mean distance from the hidden value as a percentage of the person's, at most 100."""
    own, ideal = (float(np.nanmean(np.abs(values - hidden))) for values in (estimate, normative))
    return 100 if own <= ideal else round(100 * ideal / own)


def review(table: Path, subject: str, task_name: str, position: int) -> dict[str, object]:
    """Of the person's finished session at `position`; the learning rates are of all their sessions of the task."""
    settings = Settings()
    sessions = next(played for played in read_sessions(table, settings)[0] if played.task.name == task_name)
    own = sessions.rows_by_person[sessions.subjects.index(subject)]
    outcome, row = sessions.outcome[own], own.start + position
    normative = sessions.task.observe(outcome).estimate
    rates = [apparent_learning_rate(values, outcome) for values in (sessions.estimate[own], normative)]
    last_lag = getattr(settings.last_lag, task_name)
    windows = Windows.around(
        sessions.change[own], np.arange(len(outcome)), last_lag, start_is_change=settings.start_is_change
    )

    def draw(axes: list[Axes]) -> Figure:
        played, locked = axes
        draw_session(played, sessions, row, normative[position], "you")
        played.set_title("This session")
        for rate, color, label in zip(rates, (PEOPLE, OBSERVER), ("you", "observer"), strict=True):
            band(locked, windows.lags, windows.curves(rate), color, label, marker=".")
        label_lags(locked, "learning rate")
        locked.set_title("Learning rate around changes")
        legend(locked)
        return Figure.of(axes, "Your estimates and your learning rate, beside the observer's.")

    with house_style():
        figure, narrow = draw(panels(2)), draw(panels(2, columns=1, height=1.6))
    own_rate, observer_rate = (float(mean_of_known(rate.ravel())) for rate in rates)
    return {
        "score": score(sessions.estimate[row], normative[position], sessions.hidden[row]),
        "sessions": len(outcome),
        "rate": None if np.isnan(own_rate) else own_rate,
        "observer_rate": observer_rate,
        "figure": figure.svg,
        "narrow_figure": narrow.svg,
        "caption": figure.caption,
    }


# --- The server of the browser task. It listens on loopback and answers only its own page.

HOST = "127.0.0.1"
MAX_BODY_BYTES = 64 << 10
# As in the paper, people draw from one pool, so that several see each sequence and bias can be told from variance.
POOL = {"magnitude": 100, "probability": 150}
_STATIC = Path(__file__).parent / "static"
# Python takes these from the registry on Windows, where .js is often text/plain, which no browser runs.
_FILE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Design(Config):
    """How sessions are run. The defaults are the paper's."""

    observations: Annotated[int, Flag("Observations a session.")] = Field(
        default=SESSION_LENGTH, ge=2, le=MAX_OBSERVATIONS
    )
    interval: Annotated[float, Flag("Seconds from one observation to the next.")] = Field(default=1.5, ge=0.05, le=60)
    seed: Annotated[int, Flag("Of the pool of sequences.")] = 0

    @property
    def interval_ms(self) -> int:
        return round(1000 * self.interval)


def task_server(
    folder: str | Path, *, port: int = 0, design: Design | None = None, progress: Progress = silent, **flags: Any
) -> BaseWSGIServer:
    """A server of the two change-point tasks, listening on 127.0.0.1.

    Parameters
    ----------
    folder
        Where sessions are recorded. New ones are added to those in it.
    port
        With 0, a free one is taken.
    design
        The number of observations, their interval and the seed of the sequences. The default is the paper's.
    progress
        Gets a line for each session begun or saved, and at the start what the experimenter should know of the folder.
    **flags
        Changes to the design, as `truthgap task` takes them, such as `observations=20`.

    Returns
    -------
    werkzeug.serving.BaseWSGIServer
        It has its port in `port`, and answers once `serve_forever` is called.

    Examples
    --------
    >>> truthgap.task_server("recordings", port=8750).serve_forever()  # doctest: +SKIP
    """
    design = (design or Design()).changed(flags, "task")
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on port {port} ({error}). Choose another with {setting('port')}.", "port_taken", port=port
        ) from None
    with listener:
        recording = RecordingFolder(folder)
        sessions = recording.sessions()
        for note in [*never_saved(sessions), *mixed_settings(sessions, design.observations, design.interval_ms)]:
            progress(note)
        app = _app(recording, design, progress)
        return make_server(HOST, port, app, threaded=True, request_handler=_QuietHandler, fd=listener.fileno())


class _QuietHandler(WSGIRequestHandler):
    timeout = 30  # seconds; a request that stalls must not hold its thread for ever

    def log(self, type: str, message: str, *args: object) -> None:
        """The terminal shows saved sessions, not requests."""


def _app(recording: RecordingFolder, design: Design, progress: Progress) -> Flask:
    """The task's pages, and the routes by which they start and save a session."""
    app = Flask(__name__, static_folder=None)
    # Checking the host's name keeps out a web page whose own name has been pointed at this machine.
    app.config.update(MAX_CONTENT_LENGTH=MAX_BODY_BYTES, TRUSTED_HOSTS=[HOST, "localhost"])
    tasks = Settings().tasks
    drawing = Lock()  # matplotlib's style is global

    @app.before_request
    def validate_origin() -> None:
        if request.method == "POST" and request.origin != f"http://{request.host}":
            abort(403, "Only the task's own page may send data.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    @app.get("/static/<path:filename>")
    def page(filename: str = "index.html") -> Response:
        return send_from_directory(_STATIC, filename, mimetype=_FILE_TYPES.get(Path(filename).suffix))

    @app.get("/design")
    def describe() -> dict[str, object]:
        return {"observations": design.observations, "interval": design.interval}

    @app.get("/code")
    def check_code() -> dict[str, object]:
        return {"problem": problem_with(request.args.get("name", ""))}

    @app.get("/participant")
    def describe_participant() -> dict[str, object]:
        start = validate(Start, request.args.to_dict(), "")
        with recording.lock:
            subject, own = recording.sessions_of(start.name)
        return {"name": subject, "sessions": own}

    @app.get("/sessions")
    def list_sessions() -> dict[str, object]:
        with recording.lock:
            sessions = recording.sessions()
        return {"sessions": sessions, "notes": mixed_settings(sessions, design.observations, design.interval_ms)}

    @app.post("/sessions")
    def begin() -> dict[str, object]:
        start = validate(Start, _body(), "")
        task, size = tasks[start.task], POOL[start.task]
        with recording.lock:
            subject, own = recording.sessions_of(start.name)
            # A sequence counts as seen from the moment it is dealt, whether or not its session was saved.
            dealt = Counter(session.sequence_id for session in own if session.task == task.name)
            order = generator("sequence order", design.seed, task.name, subject).permutation(size)
            index = min(order, key=lambda index: dealt[f"{design.seed}_{index}"])
            pool = task.generate(size, design.observations, seed=design.seed)
            sequence = Sequences(pool.outcome[index], pool.hidden[index], pool.change[index])
            begun = recording.begin(subject, task.name, sequence, f"{design.seed}_{index}", design.interval_ms)
        progress(f"{subject}: began a {task.name} session")
        limits = task.limits if task.name == "probability" else (0, 1)
        return {"id": begun.id, "outcomes": begun.outcome, "interval_ms": begun.interval_ms, "limits": limits}

    @app.post("/sessions/<uuid:session_id>")
    def save(session_id: UUID) -> dict[str, object]:
        responses = validate(Submission, _body(), "The submission").responses
        with recording.lock:
            begun = recording.begun(session_id) or abort(404, "This session was not begun in this recording's folder.")
            is_new = recording.save(begun, responses)
        finished = len(responses) == len(begun.outcome)
        if is_new:
            progress(f"{begun.subject}: saved {'a finished' if finished else 'an unfinished'} {begun.task} session")
        return {"finished": finished}

    @app.get("/sessions/<uuid:session_id>/review")
    def show_review(session_id: UUID) -> dict[str, object]:
        with recording.lock:
            begun = recording.begun(session_id) or abort(404)
            subject, own = recording.sessions_of(begun.subject)
        finished = [session for session in own if (session.task, session.state) == (begun.task, "finished")]
        finished = [session for session in finished if not session.moved]
        ids = [session.id for session in finished]
        if str(session_id) not in ids:
            abort(403, "The hidden values are shown once the session is finished.")
        with drawing:
            shown = review(recording.table, subject, begun.task, ids.index(str(session_id)))
        return shown | {"settings_differ": len({(session.answered, session.interval_ms) for session in finished}) > 1}

    @app.errorhandler(UserError)
    def refuse(error: UserError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.errorhandler(OSError)
    def report_disk(error: OSError) -> tuple[dict[str, str], int]:
        progress(f"Could not save: {error}")
        return {"error": f"The recording cannot be written ({error.strerror}). Is it open in another program?"}, 503

    @app.errorhandler(HTTPException)
    def report(error: HTTPException) -> tuple[dict[str, str], int]:
        return {"error": str(error.description)}, error.code or 500

    return app


def _body() -> object:
    try:
        return request.get_json()
    except RecursionError:
        raise UserError("The request is nested too deeply.", "over_limit") from None
