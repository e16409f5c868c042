"""One participant after another at one computer, with what goes wrong between them."""

import json
import re
import socket

import pandas as pd
import requests
from task.player import Player
from task.test_server import begin, responses


def stored(folder):
    """Rows of each person, session and whether it was finished."""
    return pd.read_csv(folder / "observations.csv").groupby(["subject", "session_idx", "finished"]).size().to_dict()


def n_begun(server):
    return len(requests.get(f"{server.url}/sessions").json()["sessions"])


def test_the_next_person_is_never_recorded_under_the_last_ones_code(browser, serve, folder):
    server = serve(observations=3)
    player = Player(browser, server.url, viewport={"width": 360, "height": 640})
    page = player.page
    player.play("Kim", 3)
    player.sees("#score")
    page.reload()
    player.sees("#score")
    player.sees("#whose", "Kim")
    for key in ("Enter", "Enter", "Space"):
        page.keyboard.press(key)
    player.sees("#score")
    assert n_begun(server) == 1

    # On a phone the figure is shown near the size at which it was drawn, and nothing is cut off.
    assert page.eval_on_selector("#figure", "i => i.decode().then(() => i.width / i.naturalWidth)") > 0.9
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.click("#next")
    player.sees("#welcome")
    assert not re.search("Kim|svg", page.content() + page.evaluate("JSON.stringify([sessionStorage, localStorage])"))
    page.keyboard.press("Enter")
    player.sees("#code-problem", "Type your participant code")
    page.keyboard.type("Lee")
    page.keyboard.press("Enter")
    player.start()
    player.sees("#whose", "Participant Lee")
    player.follow(3, 0.5)
    player.sees("#score")
    assert stored(folder) == {("Kim", 0, True): 3, ("Lee", 0, True): 3}
    assert player.errors == []


def test_codes_are_explained_and_questioned_and_double_presses_skip_nothing(browser, serve):
    server = serve()
    begin(server, "Kim")
    player = Player(browser, server.url)
    page = player.page
    player.sees("#welcome")
    page.keyboard.type("Kim/")
    player.sees("#code-problem", "cannot contain “/”")

    for answer in ("Choose another code", "Continue as Kim"):
        player.choose("kim")
        page.keyboard.press("Enter")
        player.sees("#in-use", "Are you Kim?")
        page.keyboard.press("Enter")
        page.get_by_role("button", name=answer).press("Enter")
    player.sees("#instructions")
    for key in ("Enter", "Space"):
        page.keyboard.press(key)
    page.dispatch_event("#start", "click", {"detail": 2})  # as the second half of a double click
    player.sees("#instructions")
    assert n_begun(server) == 1
    page.click("#change")
    player.sees("#welcome")
    assert page.input_value("#name") == "Kim"


def test_a_reload_keeps_code_and_task_and_a_duplicated_tab_stores_nothing(browser, serve, folder):
    player = Player(browser, serve(observations=4).url)
    player.play("Ann", 2, "probability")
    player.page.reload()
    player.sees("#notice", "2 of 4 observations are recorded as unfinished")
    player.sees("#whose", "Ann · Wheel")

    player.start()
    player.follow(1, 0.5)
    with player.page.expect_popup() as opened:  # which copies sessionStorage, as duplicating does
        player.page.evaluate("() => { open(location.href) }")
    first, player.page = player.page, opened.value
    player.sees("#elsewhere", "another tab")
    player.page.close()
    assert stored(folder) == {("Ann", 0, False): 2}
    player.page = first
    player.follow(3, 0.5)
    player.sees("#score")
    assert stored(folder) == {("Ann", 0, False): 2, ("Ann", 1, True): 4}


def test_what_closed_tabs_held_while_the_server_was_down_is_recovered(browser, serve, folder):
    server = serve(observations=3)
    begin(server, "Lost")
    earlier = begin(server, "Earlier").removeprefix("/sessions/")
    player = Player(browser, server.url)
    player.play("Bo", 2)
    cut_short = player.page
    player.open_tab()
    player.sees("#welcome")
    server.stop()
    cut_short.close()

    server = serve(port=server.port, observations=3)
    player.choose("Ann")
    player.start()
    server.stop()
    player.follow(3, 0.5)
    player.sees("#trouble", "this browser keeps it")
    as_released = [f"finished session {earlier}", json.dumps({"id": earlier} | responses(3))]
    player.page.evaluate("([key, value]) => localStorage.setItem(key, value)", as_released)
    player.page.close()

    serve(port=server.port)
    player.open_tab()
    player.sees("#notice", "Saved 3 earlier sessions")
    assert not re.search(r"\b(Bo|Ann)\b", player.page.content())
    assert stored(folder) == {("Ann", 0, True): 3, ("Bo", 0, False): 2, ("Earlier", 0, True): 3}
    player.sees("#n-unsaved", "1 begun and never saved")
    player.page.click("#show-sessions")
    player.sees("#session-rows tr:first-child", "Lost")
    player.sees("#session-rows tr:first-child", "never saved")
    player.sees("#session-notes", "other settings: 2 with 3 observations")


def test_a_server_that_hangs_gives_a_screen_that_says_what_to_do(browser, serve):
    server = serve()
    player = Player(browser, server.url)
    player.choose("Ann")
    player.sees("#instructions")
    server.stop()
    hanging = socket.create_server(("127.0.0.1", server.port))  # takes connections and never answers
    player.page.click("#start")
    player.sees("#waiting", "Starting")
    player.wait(10_000)
    player.sees("#trouble", "start it again")
    player.sees("#whose", "Ann")
    hanging.close()
    serve(port=server.port)
    player.start("#retry")
    player.sees("#progress", "1 of 75")
