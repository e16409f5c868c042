import numpy as np
import pandas as pd
import pytest
from task.player import INTERVAL_MS, Player

from truthgap import analyze


def saved(folder):
    return pd.read_csv(folder / "observations.csv")


@pytest.mark.usefixtures("store")
def test_the_analysis_recovers_a_scripted_players_learning_rates(browser, serve, folder, request):
    for task, n, rate in (("magnitude", 25, 0.4), ("probability", 10, 0.06)):
        server = serve(observations=n)
        player = Player(browser, server.url)
        player.choose(f"Scripted {task}", task)
        player.start()
        player.follow(n, rate)
        player.sees("#rates", f"yours averaged {rate:.2f}")
        assert player.page.locator("#figure").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
        player.page.press("#next", "Enter")
        player.sees("#welcome")
        assert player.errors == []
        assert all(url.startswith((server.url, "data:")) for url in player.requests)

    request.getfixturevalue("no_figures")  # only now, since the page shows one
    values = analyze("changepoint", folder, permutations=100, bootstraps=100, null_draws=20).values
    assert values["magnitude.learning_rate"] == pytest.approx(0.4, abs=0.005)
    assert values["probability.learning_rate"] == pytest.approx(0.06, abs=0.002)
    assert values["magnitude.rise"] == pytest.approx(0, abs=0.02)
    assert (values["magnitude.n_observations"], values["probability.n_observations"]) == (25, 10)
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


def test_the_slider_does_not_jump_to_a_pointer_that_strayed_before_the_start(browser, serve):
    player = Player(browser, serve().url)
    player.choose("Ann")
    player.page.click("#start")
    player.sees("#aim", "Put the pointer on the slider")
    track = player.page.locator("#track").bounding_box()
    far = track["x"] + 0.9 * track["width"]
    player.page.mouse.move(far, 300)
    assert player.page.evaluate("getComputedStyle(document.documentElement).cursor") != "none"
    player.wait(INTERVAL_MS + 200)
    player.page.mouse.move(far + 2, 300)
    assert player.slider == pytest.approx(0.5, abs=0.011)
    player.page.mouse.move(track["x"] + 0.7 * track["width"], 300, steps=20)
    assert player.slider == 0.7
    assert player.page.evaluate("getComputedStyle(document.documentElement).cursor") == "none"
