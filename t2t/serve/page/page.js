// Asks the server whenever the text, a language or a choice changes.

import { showAttention } from "./attention.js";
import { byId, element, percent } from "./elements.js";
import { selected, setPending, showResult } from "./result.js";
import { Task } from "./server.js";

const ALTERNATIVES = 3, PAUSE_MS = 250, FILE_MS = 30 * 60 * 1000;
let languages, languagesOfResult;

const chosen = () => ({ source: byId("source").value, target: byId("target").value });

const answering = new Task(async (ask) => {
  if (!languages) await loadSettings(ask);
  const q = byId("text").value;
  if (!q.trim()) show([]);
  else if (languages.length) await translate(ask, q);
  else await predict(ask, q);
}, {
  onFailure() {
    languages = undefined; // The server may come back with other models.
    show([]);
  },
});

const looking = new Task(async (ask) => {
  const { read, written } = selected();
  try {
    showAttention(await ask("attention", { q: read, translation: written, ...languagesOfResult }));
  } catch (error) {
    if (error.status !== 413) throw error;
    byId("attention").hidden = true; // The sentence is too long to draw, which is no fault.
  }
}, { onFailure: () => byId("attention").hidden = true });

const uploading = new Task(async (ask) => {
  const [file] = byId("file").files, form = new FormData();
  for (const [name, value] of Object.entries({ file, ...chosen() })) form.set(name, value);
  byId("download").replaceChildren(`Translating ${file.name}…`);
  const { translatedFileUrl, warnings = [] } = await ask("translate_file", form);
  const href = `download_file/${translatedFileUrl.split("/").pop()}`; // Also behind a proxy.
  byId("download").replaceChildren(
    element("a", { href, download: "" }, `Download the translation of ${file.name}`),
    element("ul", {}, ...warnings.map((warning) => element("li", {}, warning))));
}, { onFailure: () => byId("download").replaceChildren(), patience: FILE_MS, slow: FILE_MS });

async function loadSettings(ask) {
  const [settings, offered] = await Promise.all([ask("frontend/settings"), ask("languages")]);
  languages = offered;
  const sources = languages.filter(({ targets }) => targets.length);
  fill("source", sources.length > 1 ? [...sources, { code: "auto", name: "Detect" }] : sources);
  fillTargets();
  byId("key-field").hidden = !settings.keyRequired;
  byId("file").accept = settings.supportedFilesFormat.join(",");
  for (const id of ["source", "target", "upload"]) byId(id).hidden = !languages.length;
  byId("answer-name").textContent = languages.length ? "Translation" : "Prediction";
}

function fillTargets() {
  const { source } = chosen();
  const sources = (languages ?? []).filter(({ code }) => source === "auto" || code === source);
  const codes = sources.flatMap(({ targets }) => targets);
  if (languages) fill("target", languages.filter(({ code }) => codes.includes(code)));
  byId("text").lang = source === "auto" ? "" : source;
}

/** Give a picker its languages. The choice stays if it is still among them. */
function fill(id, offered) {
  const before = byId(id).value;
  byId(id).replaceChildren(...offered.map(({ code, name }) =>
    new Option(name, code, false, code === before)));
}

async function translate(ask, q) {
  const asked = chosen();
  const { parts, source, warning } = await ask("sentences", { q, ...asked, alternatives: ALTERNATIVES });
  languagesOfResult = { ...asked, source };
  byId("answer").lang = byId("choices").lang = asked.target;
  show(parts, warning ? [warning] : []);
}

async function predict(ask, q) {
  const { prediction, probabilities = {} } = await ask("predict", { q });
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).slice(0, 10);
  show([prediction], ranked.map(([label, chance]) => `${label}: ${percent(chance)}`));
}

function show(parts, notes = []) {
  showResult(parts);
  setPending(false);
  byId("notes").replaceChildren(...notes.map((note) => element("li", {}, note)));
  look();
}

function look() {
  looking.cancel();
  if (selected()) looking.start();
  else byId("attention").hidden = true;
}

function upload() {
  uploading.cancel();
  byId("download").replaceChildren();
  if (byId("file").files.length) uploading.start(PAUSE_MS);
}

byId("source").addEventListener("input", fillTargets);
for (const id of ["text", "key", "source", "target"]) {
  byId(id).addEventListener("input", () => {
    setPending(true);
    answering.start(PAUSE_MS);
  });
}
for (const id of ["file", "key", "source", "target"]) byId(id).addEventListener("input", upload);
for (const id of ["choices", "sentence"]) byId(id).addEventListener("change", look);
answering.start();
