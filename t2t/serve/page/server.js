// Asking the server, and saying what is wrong when it does not answer.

import { byId } from "./elements.js";

const RETRY_MS = 1500, SLOW_MS = 8000, HUNG_MS = 30000;
const PASSING = { 429: "The server is busy.", 503: "The server is not ready." };
const NO_KEY = "Please contact the server operator to obtain an API key";

/** An error that trying again would not cure. */
export class Refusal extends Error {}

/** One kind of work, of which only the latest call counts. Other kinds go on undisturbed. */
export class Task {
  #running = new AbortController();
  #timer;

  /** What goes wrong is written into the element `problem`. */
  constructor(work, { problem, onFailure }) {
    Object.assign(this, { work, problem, onFailure });
  }

  cancel() {
    this.#stop();
    this.problem.textContent = "";
  }

  start(delay = 0) {
    this.cancel();
    this.#timer = setTimeout(() => this.#attempt(), delay);
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#running.abort();
  }

  async #attempt() {
    const { signal } = this.#running = new AbortController();
    this.#watch(signal);
    try {
      await this.work((route, body) => ask(route, body, signal), signal);
      if (!signal.aborted) this.cancel();
    } catch (error) {
      if (signal.aborted) return;
      this.#stop();
      if (error instanceof Refusal) {
        this.problem.textContent = error.message;
      } else {
        this.problem.textContent = `${PASSING[error.status] ?? "The server does not answer."} Trying again…`;
        this.#timer = setTimeout(() => this.#attempt(), RETRY_MS);
      }
      this.onFailure();
    }
  }

  /** Work may take any time. It starts anew only if the server has been away, and may have lost it. */
  #watch(signal, wasAway = false) {
    this.#timer = setTimeout(async () => {
      this.problem.textContent ||= "The server has not answered yet.";
      const orHung = AbortSignal.any([signal, AbortSignal.timeout(HUNG_MS)]);
      const isHealthy = await fetch("health", { signal: orHung }).then(({ ok }) => ok, () => false);
      if (signal.aborted) return;
      if (isHealthy && wasAway) return this.start();
      this.problem.textContent = isHealthy ? "The server is still working." : "The server does not answer.";
      this.#watch(signal, !isHealthy);
    }, SLOW_MS);
  }
}

/** Without a body it is a GET. With one, the API key goes along. A download comes as a File. */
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
  if (response.ok) {
    const name = response.headers.get("Content-Disposition")?.split("UTF-8''")[1];
    return name ? new File([await response.blob()], decodeURIComponent(name)) : response.json();
  }
  const { status } = response, { error } = await response.json().catch(() => ({}));
  let message = error ?? `The request was refused with status ${status}.`;
  if (status === 403 || error === NO_KEY) {
    byId("key-field").hidden = false;
    message = key ? "The server does not accept this API key." : "Enter this server's API key above.";
  }
  if (status !== 429 && status <= 500) throw new Refusal(message);
  throw Object.assign(new Error(message), { status });
}
