// Asking the server, and saying what is wrong when it does not answer.

import { byId } from "./elements.js";

const RETRY_MS = 1500, SLOW_MS = 8000, HUNG_MS = 30000;
const PASSING = { 429: "The server is busy.", 503: "The server is not ready." };
const problems = new Map();

/** One kind of work, of which only the latest call counts. Other kinds go on undisturbed. */
export class Task {
  #running = new AbortController();
  #timer;

  /** After `slow` milliseconds the wait is reported, and after `patience` the work starts anew. */
  constructor(work, { onFailure = () => {}, slow = SLOW_MS, patience = HUNG_MS } = {}) {
    Object.assign(this, { work, onFailure, slow, patience });
  }

  cancel() {
    clearTimeout(this.#timer);
    this.#running.abort();
    this.#report("");
  }

  start(delay = 0) {
    this.cancel();
    this.#timer = setTimeout(() => this.#attempt(this.patience), delay);
  }

  async #attempt(patience) {
    const { signal } = this.#running = new AbortController();
    const orHung = AbortSignal.any([signal, AbortSignal.timeout(patience)]);
    this.#timer = setTimeout(() => this.#report("The server has not answered yet."), this.slow);
    try {
      await this.work((route, body) => ask(route, body, orHung));
      clearTimeout(this.#timer);
      this.#report("");
    } catch (error) {
      if (signal.aborted) return;
      clearTimeout(this.#timer);
      const passes = !error.isRefusal;
      const cause = passes ? PASSING[error.status] ?? "The server does not answer." : error.message;
      this.#report(passes ? `${cause} Trying again…` : cause);
      this.onFailure();
      // A long text may just need more time than it was given.
      const next = orHung.aborted ? 2 * patience : patience;
      if (passes) this.#timer = setTimeout(() => this.#attempt(next), RETRY_MS);
    }
  }

  #report(problem) {
    problems.set(this, problem);
    byId("problem").textContent = [...problems.values()].find(Boolean) ?? "";
  }
}

/** Without a body it is a GET. With one, the API key goes along. */
async function ask(route, body, signal) {
  const key = byId("key").value, request = { signal };
  if (body instanceof FormData) {
    body.set("api_key", key);
    Object.assign(request, { method: "POST", body });
  } else if (body) {
    const headers = { "Content-Type": "application/json" };
    Object.assign(request, { method: "POST", headers, body: JSON.stringify({ ...body, api_key: key }) });
  }
  const response = await fetch(route, request);
  if (response.ok) return response.json();
  const { status } = response, { error } = await response.json().catch(() => ({}));
  let message = error ?? `The request was refused with status ${status}.`;
  if (status === 403) {
    byId("key-field").hidden = false;
    message = key ? "The server does not accept this API key." : "Enter this server's API key above.";
  }
  const isRefusal = status !== 429 && status <= 500;
  throw Object.assign(new Error(message), { status, isRefusal });
}
