// Talks to the server, and keeps a session in the browser until the server has it.
//
// A running session is in sessionStorage, which belongs to this tab and survives a reload. A finished one is in
// localStorage, which survives closing the browser. The server ignores a session that it is sent twice.

const RUNNING = "running session";
const FINISHED = "finished session ";

export async function ask(path, body, options = {}) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, { ...(body && post), ...options }).catch(() => {
    throw new Error("The server does not answer. Is `truthgap task` still running?");
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

export function keepRunning(id, responses) {
  sessionStorage.setItem(RUNNING, JSON.stringify({ id, responses }));
}

export function keepFinished(id, responses) {
  localStorage.setItem(FINISHED + id, JSON.stringify({ id, responses }));
  sessionStorage.removeItem(RUNNING);
}

// Sends what the browser still holds. Returns whether a session had been cut short, and how many finished ones
// belong to another folder of recordings; those stay here until a server for that folder runs.
export async function sendKept() {
  let foreign = 0;
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(FINISHED))) {
    if (await send(localStorage.getItem(key))) localStorage.removeItem(key);
    else foreign += 1;
  }
  const running = sessionStorage.getItem(RUNNING);
  const cutShort = running !== null && (await send(running));
  sessionStorage.removeItem(RUNNING);
  return { cutShort, foreign };
}

async function send(kept, options) {
  const { id, responses } = JSON.parse(kept);
  try {
    await ask(`/sessions/${id}`, { responses }, options);
    return true;
  } catch (error) {
    if (error.status === 404) return false;
    throw error;
  }
}

// A closed tab has no next load at which to report. If this fails after a reload, that load sends it again.
addEventListener("pagehide", () => {
  const running = sessionStorage.getItem(RUNNING);
  if (running) send(running, { keepalive: true }).catch(() => {});
});
