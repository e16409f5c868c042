"use strict";
const review = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const STORE = `truthgap.review.2.${review.id}`;
const END = review.rows.length; // the place after the last row, where nothing can be answered
const UNSURE = { unsure: true };
const CLEARED = {};

// All answers on this table, of earlier reviews too, by the row's content. Each has the `cells` that name its row, its
// `time`, and a `label` or `unsure`. Read again before each change, so that two tabs add to each other's answers.
let answers = {};
let stored = true;
let downloaded = false;
let place = 0;

const answerOf = (row) => answers[row.id] ?? CLEARED;
const isAnswered = (row) => answerOf(row).label !== undefined || answerOf(row).unsure === true;
const runsAsFormula = (text) => /^\s*[=+\-@]|^[\t\r]/.test(text) && Number.isNaN(Number(text));

function load() {
  try {
    if (stored) answers = JSON.parse(localStorage.getItem(STORE)) ?? {};
  } catch {
    stored = false;
  }
}

function answer(given) {
  if (place === END) return;
  load();
  const row = review.rows[place];
  if (given === CLEARED && !isAnswered(row)) return;
  answers[row.id] = { ...given, cells: row.saved, time: Math.max(Date.now(), (answerOf(row).time ?? 0) + 1) };
  try {
    localStorage.setItem(STORE, JSON.stringify(answers));
  } catch {
    stored = false;
  }
  downloaded = false;
  show(given === CLEARED ? place : nextOpen(place + 1));
}

// Never an answered row, which one key too many would answer again.
function nextOpen(start) {
  const found = review.rows.findIndex((row, at) => at >= start && !isAnswered(row));
  return found < 0 ? END : found;
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

// Each label on offer, with its key. Few classes keep their keys from row to row; of many, only those in question are
// offered. Where a class is a number, a digit stands for the class of that name, unless it may be the start of another.
function choices(row) {
  const all = review.classes.length <= 10 ? review.classes : [];
  const labels = [...new Set([...all, row.given, row.suggested, answerOf(row).label ?? row.given])];
  const numbered = review.classes.some((label) => /^[+-]?\d/.test(label));
  const isOwnKey = (label) => /^\d$/.test(label) && !review.classes.some((each) => each !== label && each.startsWith(label));
  if (numbered) return labels.map((label) => ({ label, key: isOwnKey(label) ? label : undefined }));
  return labels.map((label, at) => ({ label, key: "1234567890"[at] }));
}

function show(wanted) {
  place = Math.max(0, Math.min(END, wanted));
  $("work").hidden = place === END;
  $("end").hidden = place !== END;
  if (place < END) showRow(review.rows[place]);
  showProgress();
  scrollTo(0, 0);
}

function showRow(row) {
  $("title").textContent = `${place + 1} of ${END}: ${row.title}`;
  $("images").replaceChildren(...row.images.map((src) => Object.assign(new Image(), { src, alt: src })));
  $("cells").replaceChildren(
    ...row.cells.map((cell, at) => {
      const line = document.createElement("tr");
      line.append(element("th", review.columns[at]), element("td", cell));
      return line;
    }),
  );
  $("choices").replaceChildren(
    ...choices(row).map(({ label, key }) => {
      const button = element("button", ` ${label} `);
      if (key) button.prepend(element("kbd", key));
      if (label === row.given) button.append(element("small", "your label "), element("kbd", "Enter"));
      else if (label === row.suggested) button.append(element("small", "suggested "), element("kbd", "S"));
      button.setAttribute("aria-pressed", label === answerOf(row).label);
      button.onclick = () => answer({ label });
      return button;
    }),
  );
  $("unsure").setAttribute("aria-pressed", answerOf(row).unsure === true);
  $("typed").value = "";
}

function showProgress() {
  const done = review.rows.filter(isAnswered);
  const checked = done.filter((row) => !answerOf(row).unsure);
  const wrong = checked.filter((row) => answerOf(row).label !== row.given).length;
  const unsure = done.length > checked.length ? `, ${done.length - checked.length} unsure` : "";
  const finished = done.length === END;
  $("count").textContent = `${checked.length} of ${END} checked, ${wrong} wrong${unsure}`;
  Object.assign(document.querySelector("progress"), { max: END, value: done.length });
  $("save").classList.toggle("due", finished && !downloaded);
  $("open").hidden = finished;
  let message = "";
  if (downloaded) message = "Saved to your downloads. Run the audit again, and add --verified with the path of that file.";
  else if (finished) message = "All rows are answered. Download the answers.";
  else if (!stored) message = "This browser cannot keep your answers. Download them before you close or reload the page.";
  $("message").textContent = message;
}

function download() {
  load();
  // An apostrophe keeps a spreadsheet from running the text as a formula.
  const quoted = (text) => `"${(runsAsFormula(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
  const line = (cells) => cells.map(quoted).join(",") + "\r\n";
  const unanswered = review.rows.filter((row) => !(row.id in answers)).map((row) => ({ cells: row.saved }));
  const lines = [...Object.values(answers), ...unanswered].map((each) => {
    const time = each.time ? new Date(each.time).toISOString() : "";
    const cells = review.headings.slice(0, -3).map((heading) => each.cells[heading] ?? "");
    return line([...cells, written(each), time, written(each)]);
  });
  const file = new Blob(["\ufeff", line(review.headings), ...lines], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "verified.csv" }).click();
  downloaded = true;
  showProgress();
}

// In words that cannot be taken for anything else. A new class is marked, since the reviewer has confirmed it.
function written({ label, unsure }) {
  if (label === undefined) return unsure ? review.words.unsure : "";
  const isPlain = review.classes.includes(label) && !review.words.reserved.includes(label);
  return isPlain ? label : review.words.classPrefix + label;
}

function typed(event) {
  event.preventDefault();
  const text = $("typed").value.trim();
  const lower = text.toLowerCase();
  const label = review.classes.find((each) => each === text) ?? review.classes.find((each) => each.toLowerCase() === lower);
  let given = { label: label ?? text };
  if (!text) return;
  if (review.words.reserved.includes(label)) return refuse(`"${text}" could mean two things here. Use the buttons.`);
  if (label === undefined) {
    if (review.words.forUnsure.includes(lower)) given = UNSURE;
    else if (review.words.forRight.includes(lower)) given = { label: review.rows[place].given };
    else if (runsAsFormula(text)) return refuse(`A spreadsheet would run "${text}" as a formula. Type a label.`);
    else if (!confirm(`"${text}" is none of the classes. Use it as a new one?`)) return;
  }
  $("typed").blur();
  answer(given);
}

function refuse(message) {
  $("message").textContent = message;
}

addEventListener("keydown", (event) => {
  if (event.target === $("typed")) {
    if (event.key === "Escape") $("typed").blur();
    return;
  }
  const pressesButton = event.key === "Enter" && event.target instanceof HTMLButtonElement;
  if (pressesButton && event.repeat) event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || pressesButton) return;
  const row = review.rows[place];
  const moves = { arrowleft: () => show(place - 1), arrowright: () => show(place + 1) };
  const actions = { d: download, ...moves };
  if (row) {
    for (const { label, key } of choices(row)) if (key) actions[key] = () => answer({ label });
    Object.assign(actions, {
      enter: () => answer({ label: row.given }),
      s: () => answer({ label: row.suggested }),
      u: () => answer(UNSURE),
      "/": () => $("typed").focus(),
      delete: () => answer(CLEARED),
      backspace: () => answer(CLEARED),
    });
  }
  const key = event.key.toLowerCase();
  if (!Object.hasOwn(actions, key)) {
    // It starts a typed label. If it were dropped, the Enter after it would confirm the given one.
    if (row && key.length === 1 && key !== " ") $("typed").focus();
    return;
  }
  event.preventDefault();
  // A key that is held down must not answer rows that nobody has seen.
  if (!event.repeat || key in moves) actions[key]();
});
addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    // After a click, Enter must mean "my label is right" again, not that button.
    if (event.detail) button?.blur();
    // The second click of a double click would land on the next row, unseen.
    if (event.detail > 1 && button && !button.matches("#back, #skip")) event.stopPropagation();
  },
  true,
);
addEventListener("storage", () => {
  load();
  showProgress();
});
addEventListener("beforeunload", (event) => {
  if (!stored && !downloaded && Object.keys(answers).length) event.preventDefault();
});

$("other").onsubmit = typed;
$("save").onclick = download;
$("unsure").onclick = () => answer(UNSURE);
$("back").onclick = $("last").onclick = () => show(place - 1);
$("skip").onclick = () => show(place + 1);
$("open").onclick = () => show(nextOpen(0));
$("clear").onclick = () => answer(CLEARED);
$("classes").replaceChildren(...review.classes.map((label) => new Option(label)));
load();
show(nextOpen(0));
