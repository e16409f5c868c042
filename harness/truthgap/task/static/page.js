// The way from one screen to the next.

import { ask, keepFinished, keepRunning, sendKept } from "./saving.js";
import { play } from "./session.js";

const SCREENS = ["welcome", "instructions", "play", "results"];
const LAST_FINISHED = "last finished session";

const element = (id) => document.getElementById(id);
const chosenTask = () => element("welcome").elements.task.value;

function showScreen(name) {
  for (const screen of SCREENS) element(screen).hidden = screen !== name;
  for (const part of document.querySelectorAll("[data-task]")) part.hidden = part.dataset.task !== chosenTask();
  document.body.className = chosenTask();
  element(name)?.querySelector("input, button")?.focus();
}

function notify(text, retry = null) {
  element("notice").hidden = !text;
  element("notice-text").textContent = text;
  element("retry").hidden = !retry;
  element("retry").onclick = retry;
}

async function runSession() {
  const task = chosenTask();
  notify("");
  showScreen(null); // so that a second click cannot begin a second session
  let session;
  try {
    session = await ask("/sessions", { name: element("name").value, task });
  } catch (error) {
    showScreen("welcome");
    return notify(error.message);
  }
  sessionStorage.removeItem(LAST_FINISHED);
  keepRunning(session.id, []);
  showScreen("play");
  keepFinished(session.id, await play(task, session, (responses) => keepRunning(session.id, responses)));
  sessionStorage.setItem(LAST_FINISHED, JSON.stringify({ id: session.id, name: element("name").value, task }));
  showScreen(null);
  notify("Saving…");
  await resume();
}

// Saves what is unsaved, then shows the results of the session just finished, if there is one.
async function resume() {
  let sent;
  try {
    sent = await sendKept();
  } catch (error) {
    showScreen(null);
    return notify(`Your session is not saved yet, but this browser keeps it. ${error.message}`, resume);
  }
  const last = JSON.parse(sessionStorage.getItem(LAST_FINISHED));
  notify("");
  if (sent.cutShort) notify("The reload ended your session, which is recorded as unfinished. Earlier ones are safe.");
  if (sent.foreign) notify("This browser keeps an unsaved session of another folder. Serve that folder to save it.");
  if (!last) return showScreen("welcome");

  element("name").value = last.name;
  element("welcome").elements.task.value = last.task;
  try {
    showResults(await ask(`/sessions/${last.id}/review`));
  } catch (error) {
    showScreen("welcome");
    if (error.status !== 404) notify(`Your session is saved, but its results cannot be shown. ${error.message}`, resume);
  }
}

function showResults({ score, sessions, rate, observer_rate: observerRate, figure, caption }) {
  const played = sessions === 1 ? "this session" : `your ${sessions} sessions of this task`;
  element("score").textContent = score;
  element("rates").textContent =
    rate === null ? "" : `Over ${played} yours averaged ${rate.toFixed(2)}, the observer's ${observerRate.toFixed(2)}.`;
  element("figure").src = `data:image/svg+xml,${encodeURIComponent(figure)}`;
  element("figure").alt = caption;
  showScreen("results");
}

element("welcome").onsubmit = (event) => {
  event.preventDefault();
  notify("");
  showScreen("instructions");
};
element("start").onclick = element("again").onclick = runSession;
for (const button of document.querySelectorAll(".leave")) {
  button.onclick = () => {
    sessionStorage.removeItem(LAST_FINISHED);
    showScreen("welcome");
  };
}
// A page that comes back from the browser's history has already reported its session as cut short.
addEventListener("pageshow", (event) => event.persisted && location.reload());

await resume();
const { observations, interval } = await ask("/design");
element("design").textContent = `${observations} observations, one every ${interval} seconds`;
