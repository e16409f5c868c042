import json
import mimetypes
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
import requests
from advice import follow
from refusals import refused

from truthgap.analyses.changepoint.data import read_sessions
from truthgap.analyses.changepoint.settings import Settings
from truthgap.analyses.changepoint.tasks import apparent_learning_rate
from truthgap.base.errors import UserError
from truthgap.task import Design, task_server
from truthgap.task.server import score

VERSION_1 = Path(__file__).parent / "simulated_recording_v1.csv"


@pytest.fixture
def server(serve):
    return serve(observations=4)


def post(server, path, body, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body)
    usual = {"Origin": server.url, "Content-Type": "application/json"}
    return requests.post(server.url + path, data=data, headers=usual | headers)


def begin(server, name="Ann", task="magnitude"):
    return "/sessions/" + post(server, "/sessions", {"name": name, "task": task}).json()["id"]


def responses(n=4, **changes):
    timed = ({"estimate": 0.4, "shown_ms": 1500 * k, "answered_ms": 1500 * (k + 1)} for k in range(n))
    return {"responses": [response | {"tab_hidden_ms": 0} | changes for response in timed]}


def saved(folder):
    return pd.read_csv(folder / "observations.csv")


def test_nothing_hidden_is_sent_before_the_session_is_finished(server):
    given = post(server, "/sessions", {"name": "Ann", "task": "probability"}).json()
    path = f"/sessions/{given['id']}"
    assert given.keys() == {"id", "outcomes", "interval_ms", "limits"}
    assert requests.get(f"{server.url}{path}/review").status_code == 403
    assert post(server, path, responses(3)).json() == {"finished": False}
    assert requests.get(f"{server.url}{path}/review").status_code == 403
    assert post(server, path, responses(4)).json() == {"finished": True}
    assert "hidden value" in requests.get(f"{server.url}{path}/review").json()["figure"]


def test_a_session_sent_again_is_saved_once_and_not_altered(server, folder):
    path = begin(server)
    for body in (responses(), responses(estimate=0.9), responses(2)):
        assert post(server, path, body).ok
    assert list(saved(folder).estimate) == [0.4] * 4


def test_a_report_that_goes_further_takes_the_place_of_the_earlier_one(server, folder):
    first, second = begin(server), begin(server)
    for path, n in ((first, 0), (first, 2), (second, 4), (first, 1), (first, 4)):
        assert post(server, path, responses(n, estimate=0.4 if path == first else 0.9)).ok
    table = saved(folder)
    assert table.groupby(["session_idx", "estimate", "finished"]).size().to_dict() == {
        (0, 0.4, True): 4,
        (1, 0.9, True): 4,
    }
    sessions = read_sessions(folder, Settings())[0][0]
    own = score(sessions.estimate[0], sessions.task.observe(sessions.outcome[0]).estimate, sessions.hidden[0])
    assert requests.get(f"{server.url}{first}/review").json()["score"] == own


def test_a_sequence_that_was_dealt_and_never_saved_is_not_dealt_again(server):
    dealt = [post(server, "/sessions", {"name": name, "task": "magnitude"}).json() for name in ("Ann", "ann")]
    assert dealt[0]["outcomes"] != dealt[1]["outcomes"]


def test_a_starting_server_names_lost_sessions_and_other_settings(server, folder):
    post(server, begin(server, "Ann"), responses())
    begin(server, "Bo")
    same, other = [], []
    task_server(folder, design=Design(observations=4), progress=same.append).server_close()
    task_server(folder, design=Design(observations=4, interval=1), progress=other.append).server_close()
    assert [line.partition(" (")[0] for line in same] == ["Sessions begun and never saved: Bo"]
    assert "1 with 4 observations 1.5 s apart" in other[1]


def test_the_analysis_says_when_it_pools_sessions_of_different_intervals(server, serve, folder):
    for each in (server, server, serve(observations=4, interval=1)):
        post(each, begin(each), responses())

    def read(**flags):
        return read_sessions(folder, Settings(**flags))[1]

    assert "are pooled: interval 1500 ms (2 of 3), interval 1000 ms (1 of 3)" in " ".join(read().notes)
    assert len(follow(read, "data.keep_finished_sessions:keep").frame) == 8
    compared = follow(read, "data.keep_finished_sessions:condition")
    assert compared.frame.condition.value_counts().to_dict() == {"1500": 8, "1000": 4}
    assert "pooled" not in " ".join(compared.notes)


def test_files_have_their_types_whatever_the_windows_registry_says(server, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css", ".html"):  # as reading the registry does
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("page.js")[0] == "text/plain"
    for path, kind in (("/static/page.js", "text/javascript"), ("/static/task.css", "text/css"), ("/", "text/html")):
        assert requests.get(server.url + path).headers["Content-Type"] == f"{kind}; charset=utf-8"


def test_sessions_that_end_together_on_two_servers_are_all_saved(server, serve, folder):
    servers = [server, serve(observations=4)] * 4
    paths = [begin(each) for each in servers]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda each, path: post(each, path, responses()).ok, servers, paths))
    assert saved(folder).groupby("session_idx").size().to_dict() == dict.fromkeys(range(8), 4)


def test_a_returning_person_keeps_their_name_and_gets_a_new_sequence(server, folder):
    for name in ("Zoë O'Neil", " zoë  o'neil"):
        post(server, begin(server, name), responses())
    table = saved(folder)
    assert set(table.subject) == {"Zoë O'Neil"}
    assert (table.session_idx.nunique(), table.sequence_id.nunique()) == (2, 2)


@pytest.mark.parametrize("name", ["007", "李明", "अनु", "Total", "a..b"])
def test_a_name_comes_back_from_the_table_and_names_no_file(server, folder, name):
    post(server, begin(server, name), responses(0))
    post(server, begin(server, name), responses())
    assert read_sessions(folder, Settings())[0][0].subjects == [name]
    assert {file.suffix for file in (folder / ".begun").iterdir()} <= {".json", ""}
    assert sorted(file.name for file in folder.iterdir()) == [".begun", "observations.csv"]


@pytest.mark.parametrize("name", ["=1+1", "-2", "@A1", "a;=1", "../up", "a/b", "<b>", " ", "x" * 41, "NA", "1.0", 5])
def test_a_name_that_is_a_formula_a_path_or_unreadable_is_refused(server, name):
    answer = post(server, "/sessions", {"name": name, "task": "magnitude"})
    assert answer.status_code == 400
    assert answer.json()["error"].startswith("name: ")


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (responses(5), {}, 400),
        (responses(estimate=1.2), {}, 400),
        (responses(estimate="0.5"), {}, 400),
        (responses(estimate=float("nan")), {}, 400),
        (responses(shown_ms=9e6), {}, 400),
        (responses(hidden=0.5), {}, 400),
        ([], {}, 400),
        pytest.param(b'{"responses": [', {}, 400, id="cut"),
        pytest.param(b"[" * 20_000, {}, 400, id="deep"),
        pytest.param(b" " * 70_000, {}, 413, id="large"),
        (responses(), {"Content-Type": "text/plain"}, 415),
        (responses(), {"Origin": "http://127.0.0.1:1"}, 403),
        (responses(), {"Origin": None}, 403),
        (responses(), {"Origin": "http://other.test", "Host": "other.test"}, 400),
    ],
)
def test_a_bad_submission_is_refused_and_does_not_spoil_the_session(server, folder, body, headers, status):
    path = begin(server)
    answer = post(server, path, body, **headers)
    assert (answer.status_code, list(answer.json())) == (status, ["error"])
    assert not (folder / "observations.csv").exists()
    assert post(server, path, responses()).json() == {"finished": True}


def test_a_session_in_which_the_computer_slept_for_a_month_is_saved(server):
    late = responses()
    late["responses"][-1] |= {"answered_ms": 3e9, "tab_hidden_ms": 2.9e9}
    assert post(server, begin(server), late).json() == {"finished": True}


def test_a_session_that_was_never_begun_is_refused(server):
    assert post(server, f"/sessions/{uuid4()}", responses()).status_code == 404


def test_a_failed_write_keeps_the_table_and_can_be_repeated(server, folder, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    post(server, begin(server), responses())
    path = begin(server)
    monkeypatch.setattr("os.fsync", full_disk)
    assert post(server, path, responses()).status_code == 503
    assert len(saved(folder)) == 4
    monkeypatch.undo()
    post(server, path, responses())
    assert len(saved(folder)) == 8


@pytest.mark.parametrize("resave", [{"sep": ";"}, {"encoding": "cp1252"}])
def test_a_table_saved_in_another_form_is_not_added_to(serve, folder, resave):
    folder.mkdir()
    pd.read_csv(VERSION_1).assign(subject="Zoë").to_csv(folder / "observations.csv", index=False, **resave)
    with refused("damaged_file"):
        serve()


@pytest.mark.parametrize(
    ("offer", "name"), [("recording.__init__:out", ""), ("recording._saved:out", "observations.csv")]
)
def test_another_folder_is_offered_where_this_one_cannot_be_recorded_into(folder, tmp_path, offer, name):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("a;b\n1;2\n")
    follow(lambda out: task_server(out, port=0), offer, {"out": folder}, {"out": tmp_path / "new"}).server_close()
    assert ((folder / name).read_text(), (tmp_path / "new").is_dir()) == ("a;b\n1;2\n", True)


def test_another_port_is_offered_for_one_in_use(server, folder):
    other = follow(
        lambda port: task_server(folder, port=port), "server.task_server:port", {"port": server.port}, {"port": 0}
    )
    other.server_close()
    assert other.port != server.port


def test_a_port_in_use_is_one_message(server, truthgap_cli, folder):
    status, _, err = truthgap_cli("task", "--port", server.port, "--out", folder)
    assert server.socket.getsockname()[0] == "127.0.0.1"
    assert status == 2
    assert "--port" in err


def test_a_version_1_recording_is_read_and_added_to(serve, folder):
    folder.mkdir()
    shutil.copy(VERSION_1, folder / "observations.csv")
    tasks, trials = read_sessions(folder, Settings())
    notes = trials.notes
    assert [sessions.outcome.shape for sessions in tasks] == [(1, 8), (1, 8)]
    for sessions in tasks:
        assert np.allclose(apparent_learning_rate(sessions.estimate, sessions.outcome), 0.1, atol=0.01)
    assert "cut short: 1" in notes[1]
    assert "paused: 1" in notes[2]

    server = serve(observations=4)
    post(server, begin(server, "simulated player"), responses())
    assert (folder / "observations.csv").read_bytes().startswith(VERSION_1.read_bytes())
    assert read_sessions(folder, Settings())[0][0].outcome.shape == (2, 8)


def test_a_session_that_version_1_began_is_listed_and_can_still_be_saved(serve, folder):
    begun = {"id": str(uuid4()), "subject": "Ann", "task": "magnitude", "sequence_id": "0_7", "interval_ms": 1500}
    begun |= {"outcome": [0.2, 0.3], "hidden": [0.25, 0.25], "change": [True, False]}
    (folder / ".begun").mkdir(parents=True)
    (folder / ".begun" / f"{begun['id']}.json").write_text(json.dumps(begun | {"started_at": "2026-01-05T09:00:00Z"}))
    server = serve()
    assert [own["state"] for own in requests.get(f"{server.url}/sessions").json()["sessions"]] == ["never saved"]
    assert post(server, f"/sessions/{begun['id']}", responses(2)).json() == {"finished": True}
    assert list(saved(folder).outcome) == begun["outcome"]


def test_recordings_raise_no_question_however_oddly_people_play(serve, folder):
    server = serve(observations=40)
    for name, task, lag in (("Practice", "magnitude", 1), ("007", "magnitude", 0), ("7", "probability", 1)):
        session = post(server, "/sessions", {"name": name, "task": task}).json()
        seen = np.roll(session["outcomes"], lag).clip(*session["limits"])  # with a lag, as if saved before the outcome
        played = [own | {"estimate": value} for own, value in zip(responses(40)["responses"], seen, strict=True)]
        post(server, f"/sessions/{session['id']}", {"responses": played})
    post(server, begin(server, "Still"), responses(40))
    tasks, _ = read_sessions(folder, Settings())
    assert [set(sessions.subjects) for sessions in tasks] == [{"007", "Practice", "Still"}, {"7"}]


def test_a_later_version_is_refused(tmp_path):
    pd.read_csv(VERSION_1).assign(recording_version=2).to_csv(tmp_path / "later.csv", index=False)
    with pytest.raises(UserError, match=r'version "2"\. Upgrade'):
        read_sessions(tmp_path / "later.csv", Settings())


@pytest.mark.parametrize(("distance", "expected"), [(0, 100), (0.1, 100), (0.4, 25)])
def test_score_is_the_observers_error_as_a_share_of_ones_own(distance, expected):
    hidden = np.array([0.2, 0.5])
    assert score(hidden + distance, hidden - 0.1, hidden) == expected


def test_a_table_that_was_moved_away_leaves_its_sessions_known_and_numbering_goes_on(server, folder, tmp_path):
    post(server, begin(server), responses())
    (folder / "observations.csv").rename(tmp_path / "monday.csv")
    second = begin(server)
    post(server, second, responses())
    sessions = requests.get(f"{server.url}/sessions").json()["sessions"]
    assert [(own["state"], own["number"], own["moved"]) for own in sessions] == [
        ("finished", 1, False),
        ("finished", 0, True),
    ]
    assert requests.get(f"{server.url}{second}/review").json()["sessions"] == 1


def test_a_backup_in_the_folder_counts_once_and_one_that_differs_is_named(server, folder):
    post(server, begin(server), responses())
    backup = saved(folder)
    backup.to_csv(folder / "observations - Copy.csv", index=False)
    post(server, begin(server), responses())
    for accept in (False, True):
        (sessions,), _ = read_sessions(folder, Settings(accept_design=accept))
        assert sessions.outcome.shape == (2, 4)
    backup.assign(estimate=0.123).to_csv(folder / "observations - Copy.csv", index=False)
    with pytest.raises(UserError) as raised:
        read_sessions(folder, Settings())
    assert set(raised.value.fields["names"]) == {"observations.csv", "observations - Copy.csv"}
