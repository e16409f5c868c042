// What each screen shows. Everything is written as text, never as HTML.

const TASKS = { magnitude: "Snowballs", probability: "Wheel" };

export const element = (id) => document.getElementById(id);
const made = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const counted = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const svgAddress = (svg) => `data:image/svg+xml,${encodeURIComponent(svg)}`;

// The focus goes to a heading, never to a button, so that no stray or repeated key press answers for anyone.
export function showScreen(id, player, notice = "") {
  for (const screen of document.querySelectorAll("main > section, main > form")) screen.hidden = screen.id !== id;
  for (const part of document.querySelectorAll("[data-task]")) part.hidden = part.dataset.task !== player?.task;
  for (const part of document.querySelectorAll("[data-name]")) part.textContent = player?.name ?? "";
  const whose = player ? ["Participant ", made("b", player.name), ` · ${TASKS[player.task]}`] : ["No participant yet"];
  element("whose").replaceChildren(...whose);
  element("notice").textContent = notice;
  element("notice").hidden = !notice;
  document.body.className = player?.task ?? "";
  [...element(id).querySelectorAll("input, h1[tabindex]")].find((part) => part.offsetParent)?.focus();
  scrollTo(0, 0);
}

export function showWaiting(text, player) {
  element("waiting-for").textContent = text;
  showScreen("waiting", player);
}

export function showTrouble(effect, error, player) {
  element("trouble-effect").textContent = effect;
  element("trouble-cause").textContent = error.message;
  element("trouble-remedy").hidden = Boolean(error.status); // a server that answers gives its own remedy
  element("give-up").hidden = !player;
  showScreen("trouble", player);
}

export function showCodeProblem(problem) {
  element("code-problem").textContent = problem ?? "";
  element("name").ariaInvalid = Boolean(problem);
}

export function showWelcome({ observations, interval }, unsaved, notice) {
  element("design").textContent = `${observations} observations, one every ${counted(interval, "second")}`;
  element("n-unsaved").textContent = unsaved ? `${unsaved} begun and never saved` : "";
  showScreen("welcome", null, notice);
}

export function showInUse(player, sessions) {
  const last = sessions.map((session) => session.started_at).sort().at(-1);
  element("history").textContent = `it has ${counted(sessions.length, "session")}, the latest begun ${when(last)}`;
  showScreen("in-use", player);
}

export function showResults(review, player, notice) {
  const { score, sessions, rate, observer_rate: observerRate } = review;
  const mixed = review.settings_differ ? ", which differed in length or pace," : "";
  const played = sessions === 1 ? "this session" : `your ${sessions} sessions of this task${mixed}`;
  element("score").textContent = score;
  element("rates").textContent =
    rate === null ? "" : `Over ${played} yours averaged ${rate.toFixed(2)}, the observer's ${observerRate.toFixed(2)}.`;
  element("narrow-figure").srcset = svgAddress(review.narrow_figure);
  Object.assign(element("figure"), { src: svgAddress(review.figure), alt: review.caption });
  showScreen("results", player, notice);
}

export function showSessions(sessions, notes) {
  const isUnsaved = (session) => session.state === "never saved";
  const ordered = sessions.toSorted((a, b) => isUnsaved(b) - isUnsaved(a) || b.started_at.localeCompare(a.started_at));
  const rows = ordered.map((session) => {
    const { subject, task, started_at: started, state, answered, interval_ms: interval } = session;
    const extent = answered ? `: ${counted(answered, "observation")}, ${interval / 1000} s apart` : "";
    const place = session.moved ? " (in a table that was moved away)" : "";
    const row = Object.assign(made("tr"), { className: isUnsaved(session) ? "unsaved" : "" });
    row.append(...[subject, TASKS[task], when(started), state + extent + place].map((text) => made("td", text)));
    return row;
  });
  element("session-rows").replaceChildren(...rows);
  element("session-notes").replaceChildren(...(rows.length ? notes : ["None yet."]).map((note) => made("li", note)));
  showScreen("sessions", null);
}

// Leaves nothing of the last person in the page.
export function clearPerson() {
  element("name").value = "";
  showCodeProblem(null);
  for (const id of ["score", "rates", "history", "session-rows"]) element(id).replaceChildren();
  element("figure").removeAttribute("src");
  element("narrow-figure").removeAttribute("srcset");
}

export function fillWelcome({ name, task }) {
  element("name").value = name;
  element("welcome").elements.task.value = task;
}

export function interruption({ state, answered }, observations) {
  const fate =
    state === "never saved"
      ? "None of its observations could be saved."
      : `Its ${answered} of ${observations} observations are recorded as unfinished, and the analysis leaves them out.`;
  return `Reloading or leaving the page ended your session. ${fate} Earlier sessions are safe. Start begins a new one.`;
}

// Whoever reads this may be the next participant, so it names nobody. The experimenter's list has the details.
export function recovery(saved, foreign) {
  const recovered = saved.length ? [`Saved ${counted(saved.length, "earlier session")} that this browser still held.`] : [];
  const elsewhere = "This browser keeps an unsaved session of another folder. Serve that folder to save it.";
  return [...recovered, ...(foreign.length ? [elsewhere] : [])].join(" ");
}
