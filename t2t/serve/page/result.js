// The translation, sentence by sentence, with each sentence's alternatives.

import { byId, element, numberOptions } from "./elements.js";

let parts = []; // Texts between sentences at even places, and lists of alternatives at odd ones.
let picks = []; // For each sentence, which of its alternatives is shown.

const sentence = () => Number(byId("sentence").value);
const alternativesOf = (number) => parts[2 * number + 1] ?? [];

/** The alternative that is shown for the selected sentence, if there is a sentence. */
export const selected = () => alternativesOf(sentence())[picks[sentence()]];

export function showResult(newParts) {
  parts = newParts;
  picks = Array(Math.floor(parts.length / 2)).fill(0);
  numberOptions(byId("sentence"), picks.length);
  byId("sentence-field").hidden = picks.length < 2;
  byId("alternatives").hidden = picks.length === 0;
  drawAnswer();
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
    const number = (place - 1) / 2, isMarked = picks.length > 1 && number === sentence();
    const properties = { className: isMarked ? "selected" : "", onclick: () => select(number) };
    return element("span", properties, part[picks[number]].text);
  }));
}

function drawChoices() {
  byId("choices").replaceChildren(...alternativesOf(sentence()).map(({ text }, rank) =>
    element("label", {},
      element("input", { type: "radio", name: "rank", value: rank, checked: rank === picks[sentence()] }),
      element("span", { dir: "auto" }, text))));
}

function select(number) {
  if (number === sentence() || !getSelection().isCollapsed) return;
  byId("sentence").value = number;
  byId("sentence").dispatchEvent(new Event("change"));
}

byId("sentence").addEventListener("change", () => {
  drawAnswer();
  drawChoices();
});
byId("choices").addEventListener("change", ({ target }) => {
  picks[sentence()] = Number(target.value);
  byId("copied").textContent = "";
  drawAnswer();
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
