// Asks the server whenever the text, a language or a choice changes.

import { showAttention } from "./attention.js";
import { byId, percent } from "./elements.js";
import { offerUploads } from "./files.js";
import { chosen, nameOf, offerLanguages } from "./languages.js";
import { selected, setPending, showResult } from "./result.js";
import { Task } from "./server.js";

const ALTERNATIVES = 3, PAUSE_MS = 250;
let translates; // Whether the model translates. It is undefined until the server has said.
let languagesOfResult;

const answering = new Task(async (ask) => {
  if (translates === undefined) await loadSettings(ask);
  const q = byId("text").value;
  if (!q.trim()) show([]);
  else if (translates) await translate(ask, q);
  else await predict(ask, q);
}, {
  problem: byId("problem"),
  onFailure() {
    translates = undefined; // The server may come back with other models.
    show([]);
  },
});

async function loadSettings(ask) {
  const [settings, languages] = await Promise.all([ask("frontend/settings"), ask("languages")]);
  translates = languages.length > 0;
  offerLanguages(languages);
  offerUploads(settings);
  byId("key-field").hidden = !settings.keyRequired;
  byId("answer-name").textContent = translates ? "Translation" : "Prediction";
}

async function translate(ask, q) {
  const asked = chosen();
  const { parts, source } = await ask("sentences", { q, ...asked, alternatives: ALTERNATIVES });
  languagesOfResult = { ...asked, source };
  byId("answer").lang = byId("choices").lang = asked.target;
  show(parts, { languages: languagesOfResult });
  if (asked.source === "auto" && selected()) byId("detected").textContent = `Detected: ${nameOf(source)}`;
}

async function predict(ask, q) {
  const { prediction, probabilities = {} } = await ask("predict", { q });
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).slice(0, 10);
  show([prediction], { notes: ranked.map(([label, chance]) => `${label}: ${percent(chance)}`) });
}

function show(parts, details) {
  showResult(parts, details);
  setPending(false);
  byId("detected").textContent = "";
  look();
}

function look() {
  showAttention(selected(), languagesOfResult);
}

for (const id of ["text", "key", "source", "target"]) {
  byId(id).addEventListener("input", () => {
    setPending(true);
    answering.start(PAUSE_MS);
  });
}
for (const id of ["choices", "sentence"]) byId(id).addEventListener("change", look);
answering.start();
