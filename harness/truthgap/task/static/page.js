// The way from one screen to the next.

import { ask, keepWhile, sendKept } from "./saving.js";
import * as screens from "./screens.js";
import { play } from "./session.js";

const { element } = screens;
const PLAYER = "player";
const DRAWING_SECONDS = 30;

// Who is at this tab, as { name, task } and their latest session's { id, observations }. It outlives a reload.
let player = JSON.parse(sessionStorage.getItem(PLAYER));
// Someone who has typed a code in use, and has not yet said that it is theirs.
let claimant = null;

function setPlayer(next) {
  player = next;
  sessionStorage.setItem(PLAYER, JSON.stringify(player));
}

// Runs `step` behind a waiting screen. If it fails, says what that means, `effect`, and offers to run it again.
async function attempt(waiting, effect, step, who = player) {
  screens.showWaiting(waiting, who);
  try {
    await step();
  } catch (error) {
    element("retry").onclick = () => attempt(waiting, effect, step, who);
    screens.showTrouble(effect, error, who);
  }
}

const askAbout = ({ name, task }) => ask(`/participant?${new URLSearchParams({ name, task })}`);

async function allSessions(running) {
  const { sessions, notes } = await ask("/sessions");
  for (const session of sessions) if (running.some(({ id }) => id === session.id)) session.state = "running";
  return { sessions, notes };
}

// Saves what the browser holds, then shows the screen at which this tab's player stands.
function resume() {
  const id = player?.id;
  const effect = id
    ? "Your session may not be saved yet, but this browser keeps it, even if the tab is closed."
    : "The task cannot start. Whatever was played before is kept by this browser.";
  return attempt(id ? "Saving…" : "Loading…", effect, async () => {
    const { saved, running, foreign } = await sendKept();
    const notice = screens.recovery(saved.filter((session) => session.id !== id), foreign);
    if (!player) return welcome(running, notice);
    if (!id) return screens.showScreen("instructions", player, notice);
    if (running.some((session) => session.id === id)) return screens.showScreen("elsewhere", player);

    const session = (await askAbout(player)).sessions.find((session) => session.id === id);
    if (!session) return nextParticipant(); // the server now records into another folder
    if (session.state === "finished") return review(notice);
    screens.showScreen("instructions", player, `${screens.interruption(session, player.observations)} ${notice}`);
  });
}

async function welcome(running, notice) {
  const [design, { sessions }] = await Promise.all([ask("/design"), allSessions(running)]);
  screens.showWelcome(design, sessions.filter(({ state }) => state === "never saved").length, notice);
}

function review(notice) {
  return attempt("Saved. Working out your score…", "Your session is saved, but its results cannot be shown.", async () =>
    screens.showResults(await ask(`/sessions/${player.id}/review`, { patience: DRAWING_SECONDS }), player, notice),
  );
}

function nextParticipant() {
  setPlayer(null);
  claimant = null;
  screens.clearPerson();
  return resume();
}

function changeCodeOrTask() {
  screens.fillWelcome(player);
  setPlayer(null);
  return resume();
}

function instruct({ name, task }) {
  setPlayer({ name, task });
  screens.showScreen("instructions", player);
}

const problemWith = async (name) => (await ask(`/code?${new URLSearchParams({ name })}`)).problem;

async function explainCode() {
  const typed = element("name").value;
  // A server that does not answer is reported on Continue.
  const problem = typed ? await problemWith(typed).catch(() => null) : null;
  if (element("name").value === typed) screens.showCodeProblem(problem);
}

function signIn() {
  const typed = { name: element("name").value, task: element("welcome").elements.task.value };
  return attempt("Checking the code…", "Your code cannot be checked. Nothing has been recorded.", async () => {
    const problem = await problemWith(typed.name);
    screens.showCodeProblem(problem);
    if (problem) return screens.showScreen("welcome", null);
    const { name, sessions } = await askAbout(typed);
    claimant = { name, task: typed.task };
    if (sessions.length) screens.showInUse(claimant, sessions);
    else instruct(claimant);
  });
}

function runSession() {
  const { name, task } = player;
  return attempt("Starting…", "The session has not started.", async () => {
    const session = await ask("/sessions", { body: { name, task } });
    setPlayer({ name, task, id: session.id, observations: session.outcomes.length });
    await keepWhile((keep) => {
      screens.showScreen("play", player);
      return play(task, session, keep);
    }, player);
    await resume();
  });
}

function listSessions() {
  return attempt("Loading…", "The sessions cannot be listed.", async () => {
    const { sessions, notes } = await allSessions((await sendKept()).running);
    screens.showSessions(sessions, notes);
  });
}

element("name").oninput = explainCode;
element("welcome").onsubmit = (event) => {
  event.preventDefault();
  signIn();
};
element("same-person").onclick = () => instruct(claimant);
element("start").onclick = element("again").onclick = runSession;
element("other-task").onclick = () =>
  instruct({ name: player.name, task: player.task === "magnitude" ? "probability" : "magnitude" });
element("change").onclick = changeCodeOrTask;
element("show-sessions").onclick = listSessions;
for (const button of document.querySelectorAll(".leave")) button.onclick = nextParticipant;

// The second click of a double click must not press the button that the next screen has in the same place.
let clicked = null;
addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    if (event.detail > 1 && button && button !== clicked) event.stopPropagation();
    else clicked = button;
  },
  { capture: true },
);
// A page that comes back from the browser's history has already reported its session as cut short.
addEventListener("pageshow", (event) => event.persisted && location.reload());

await resume();
