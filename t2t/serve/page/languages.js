// The two pickers of languages, whose choices last as long as the browser's tab.

import { byId } from "./elements.js";

let languages = [];

export const chosen = () => ({ source: byId("source").value, target: byId("target").value });
export const nameOf = (language) => languages.find(({ code }) => code === language)?.name ?? language;

export function offerLanguages(offered) {
  languages = offered;
  const sources = languages.filter(({ targets }) => targets.length);
  fill("source", sources.length > 1 ? [...sources, { code: "auto", name: "Detect" }] : sources);
  fillTargets();
  for (const id of ["source", "target"]) byId(id).hidden = !languages.length;
}

function fillTargets() {
  const { source } = chosen();
  const sources = languages.filter(({ code }) => source === "auto" || code === source);
  const codes = sources.flatMap(({ targets }) => targets);
  fill("target", languages.filter(({ code }) => codes.includes(code)));
  byId("text").lang = source === "auto" ? "" : source;
}

/** Give a picker its languages. The choice stays if it is still among them. */
function fill(id, offered) {
  const before = byId(id).value || storage()?.getItem(id);
  byId(id).replaceChildren(...offered.map(({ code, name }) =>
    new Option(name, code, false, code === before)));
}

function storage() {
  try {
    return sessionStorage;
  } catch { // A browser that blocks cookies refuses this too.
    return undefined;
  }
}

function remember() {
  for (const [id, code] of Object.entries(chosen())) storage()?.setItem(id, code);
}

byId("source").addEventListener("input", fillTargets);
for (const id of ["source", "target"]) byId(id).addEventListener("input", remember);
