// The translation, sentence by sentence, with each sentence's alternatives.

import { byId, element, numberOptions } from "./elements.js";

let parts = []; // Texts between sentences at even places, and lists of alternatives at odd ones.
let picks = []; // For each sentence, which of its alternatives is shown.
let keys = []; // For each sentence, what identifies it after the text around it has been edited.
let otherNotes = [];
const picked = new Map(); // By a sentence's key, the model's words in the alternative picked for it.

const sentence = () => Number(byId("sentence").value);
const alternativesOf = (number) => parts[2 * number + 1] ?? [];

const shownFor = (number) => alternativesOf(number)[picks[number]];

/** The alternative that is shown for the selected sentence, if there is a sentence. */
export const selected = () => shownFor(sentence());

/** A sentence that has not changed keeps the alternative that was picked for these languages. */
export function showResult(newParts, { languages, notes = [] } = {}) {
  const selectedKey = keys[sentence()], counts = new Map();
  const sentences = newParts.filter((_, place) => place % 2);
  parts = newParts;
  otherNotes = notes;
  keys = sentences.map(([{ original }]) => {
    counts.set(original, (counts.get(original) ?? 0) + 1);
    return JSON.stringify([languages, original, counts.get(original)]);
  });
  picks = sentences.map((alternatives, number) =>
    Math.max(0, alternatives.findIndex(({ written }) => written.text === picked.get(keys[number]))));
  numberOptions(byId("sentence"), picks.length);
  if (keys.includes(selectedKey)) byId("sentence").value = keys.indexOf(selectedKey);
  byId("sentence-field").hidden = picks.length < 2;
  byId("alternatives").hidden = picks.length === 0;
  drawAnswer();
  drawNotes();
  drawChoices();
}

/** While a new translation is awaited, the old one is greyed and cannot be copied. */
export function setPending(isPending) {
  byId("result").ariaBusy = isPending;
  byId("copy").disabled = isPending || !byId("answer").textContent;
  byId("copied").textContent = "";
}

function drawAnswer() {
  byId("answer").replaceChildren(...parts.map((part, place) => {
    if (place % 2 === 0) return part;
    const number = (place - 1) / 2, { text, warning } = shownFor(number);
    const span = element("span", { onclick: () => select(number) }, text);
    span.classList.toggle("selected", picks.length > 1 && number === sentence());
    span.classList.toggle("warned", Boolean(warning));
    return span;
  }));
}

function drawNotes() {
  const warnings = picks.flatMap((_, number) => {
    const { warning } = shownFor(number);
    if (!warning) return [];
    return picks.length > 1 ? `Sentence ${number + 1}: ${warning}` : warning;
  });
  byId("notes").replaceChildren(...[...warnings, ...otherNotes].map((note) => element("li", {}, note)));
}

function drawChoices() {
  byId("choices").replaceChildren(...alternativesOf(sentence()).map(({ text, warning }, rank) =>
    element("label", {},
      element("input", { type: "radio", name: "rank", value: rank, checked: rank === picks[sentence()] }),
      element("div", {},
        element("span", { dir: "auto" }, text),
        warning ? element("small", { lang: "en" }, warning) : ""))));
}

function select(number) {
  if (!getSelection().isCollapsed) return;
  byId("sentence").value = number;
  byId("sentence").dispatchEvent(new Event("change"));
}

byId("sentence").addEventListener("change", () => {
  drawAnswer();
  drawChoices();
  for (const shown of [byId("answer").children[sentence()], byId("alternatives")]) {
    shown.scrollIntoView({ block: "nearest" });
  }
});
byId("choices").addEventListener("change", ({ target }) => {
  picks[sentence()] = Number(target.value);
  picked.set(keys[sentence()], selected().written.text);
  byId("copied").textContent = "";
  drawAnswer();
  drawNotes();
});
byId("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(byId("answer").textContent);
  } catch { // Browsers have no clipboard for a page of another machine that is not on HTTPS.
    getSelection().selectAllChildren(byId("answer"));
    document.execCommand("copy");
  }
  byId("copied").textContent = "Copied.";
});
