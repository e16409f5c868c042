import numpy as np
import pandas as pd
import pytest
from task.player import INTERVAL_MS, Player

from truthgap import analyze


def saved(folder):
    return pd.read_csv(folder / "observations.csv")


def test_the_analysis_recovers_a_scripted_players_learning_rates(browser, serve, folder):
    for server, task, n, rate in ((serve(), "magnitude", 75, 0.4), (serve(observations=20), "probability", 20, 0.06)):
        player = Player(browser, server.url)
        player.choose("Scripted", task)
        player.start()
        player.follow(n, rate)
        player.sees("#rates", f"yours averaged {rate:.2f}")
        assert player.page.locator("#figure").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
        player.page.press("#results .leave", "Enter")
        player.sees("#welcome")
        assert player.errors == []
        assert all(url.startswith((server.url, "data:")) for url in player.requests)

    values = analyze("changepoint", folder).values
    assert values["magnitude.learning_rate"] == pytest.approx(0.4, abs=0.005)
    assert values["probability.learning_rate"] == pytest.approx(0.06, abs=0.002)
    assert values["magnitude.rise"] == pytest.approx(0, abs=0.02)
    assert (values["magnitude.n_observations"], values["probability.n_observations"]) == (75, 20)
    for _, session in saved(folder).groupby("task"):  # within a frame of the schedule, with no drift
        assert np.allclose(session.shown_ms, INTERVAL_MS * (session.outcome_idx + 1), rtol=0, atol=17)


def test_the_keyboard_moves_the_slider_and_a_hidden_tab_pauses(browser, serve, folder):
    player = Player(browser, serve(observations=3).url)
    player.choose("Ann", "probability")
    player.start()
    for keys in (["ArrowRight"] * 2, ["Shift+ArrowLeft"], ["Shift+ArrowLeft"] * 12):
        for key in keys:
            player.page.keyboard.press(key)
        if len(keys) == 1:
            player.hide_tab(10_000)
        player.wait(INTERVAL_MS)
    player.sees("#score")
    table = saved(folder)
    assert list(table.estimate) == [0.52, 0.47, 0.1]
    assert list(table.tab_hidden_ms) == [0, 10_000, 0]
    assert np.allclose(table.answered_ms - table.shown_ms, [1500, 11_500, 1500], rtol=0, atol=17)


def test_a_reload_is_recorded_and_loses_no_finished_session(browser, serve, folder):
    player = Player(browser, serve(observations=4).url)
    player.choose("=Ann", "magnitude")
    player.page.press("#start", "Enter")
    player.sees("#notice", "starting with a letter")
    player.choose("Ann", "magnitude")
    player.start()
    player.follow(4, 0.5)
    player.sees("#score")
    player.page.reload()
    player.sees("#score")

    player.start("#again")
    player.follow(2, 0.5)
    player.page.reload()
    player.sees("#notice", "recorded as unfinished")
    assert saved(folder).groupby(["session_idx", "finished"]).size().to_dict() == {(0, True): 4, (1, False): 2}


def test_a_session_finished_while_the_server_is_down_is_saved_from_a_new_tab(browser, serve, folder):
    server = serve(observations=3)
    player = Player(browser, server.url)
    player.choose("Ann", "magnitude")
    player.start()
    server.stop()
    player.follow(3, 0.5)
    player.sees("#notice", "not saved yet")
    player.page.close()

    player.page = player.context.new_page()
    player.page.goto(serve(port=server.port).url)
    player.sees("#welcome")
    assert list(saved(folder).finished) == [True] * 3
