// Asks the server whenever the text or a choice changes.

import { showAttention } from "./attention.js";
import { byId, element, numberOptions, percent } from "./elements.js";

const ALTERNATIVES = 3, PAUSE_MS = 250, RETRY_MS = 1500;
const [settings, languages] = await Promise.all(
  ["page/settings", "languages"].map(async (route) => (await fetch(route)).json()));
const [source] = languages;
let pending = new AbortController(), timer;

/** Only the latest question counts, so an earlier one is abandoned. */
async function attempt(work) {
  clearTimeout(timer);
  pending.abort();
  const { signal } = pending = new AbortController();
  byId("answer").ariaBusy = true;
  try {
    await work((route, fields) => ask(route, fields, signal));
    byId("problem").textContent = "";
  } catch (error) {
    if (signal.aborted) return;
    byId("problem").textContent = error.status ? error.message : "The server does not answer.";
    byId("attention").hidden = true;
    if ([429, 503].includes(error.status)) timer = setTimeout(attempt, RETRY_MS, work);
  }
  byId("answer").ariaBusy = false;
}

async function ask(route, fields, signal) {
  const body = JSON.stringify({ q: byId("text").value, api_key: byId("key").value, ...fields });
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(route, { method: "POST", headers, body, signal });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

async function answer(ask) {
  try {
    await (source ? translate(ask) : predict(ask));
  } catch (error) {
    if (error.name !== "AbortError") showAnswers([""]);
    throw error;
  }
  if (source) await look(ask);
}

async function predict(ask) {
  const { prediction, probabilities = {} } = await ask("predict");
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).slice(0, 10);
  showAnswers([prediction]);
  byId("chances").append(
    ...ranked.map(([label, chance]) => element("li", {}, `${label}: ${percent(chance)}`)));
}

async function translate(ask) {
  const target = byId("target").value;
  const found = await ask("translate", { source: source.code, target, alternatives: ALTERNATIVES });
  byId("answer").lang = byId("choices").lang = target;
  byId("sentence").value = 0;
  showAnswers([found.translatedText, ...found.alternatives]);
}

function showAnswers(texts) {
  byId("answer").textContent = texts[0];
  byId("chances").replaceChildren();
  byId("alternatives").hidden = texts.length < 2;
  byId("choices").replaceChildren(...texts.map((text, rank) => element("label", {},
    element("input", { type: "radio", name: "rank", value: rank, checked: rank === 0 }),
    element("span", { dir: "auto" }, text))));
}

async function look(ask) {
  if (byId("answer").textContent.trim()) {
    const { sentences, maps } = await ask("attention", {
      target: byId("target").value,
      sentence: Number(byId("sentence").value),
      alternative: Number(document.querySelector("[name=rank]:checked").value),
    });
    numberOptions(byId("sentence"), sentences);
    byId("sentence-field").hidden = sentences < 2;
    showAttention(maps);
  }
  byId("attention").hidden = !byId("answer").textContent.trim();
}

if (source) {
  const targets = languages.filter(({ code }) => source.targets.includes(code));
  byId("target").append(...targets.map(({ code, name }) =>
    new Option(name, code, false, code === settings.target)));
  byId("target").hidden = targets.length < 2;
  byId("source-name").textContent = source.name;
  byId("answer-name").textContent = targets.length < 2 ? targets[0].name : "To";
  byId("text").lang = source.code;
}
byId("key-field").hidden = !settings.needsKey;
for (const id of ["text", "key", "target"]) {
  byId(id).addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(attempt, PAUSE_MS, answer);
  });
}
for (const id of ["choices", "sentence"]) byId(id).addEventListener("change", () => attempt(look));
if (byId("text").value) attempt(answer);
