// One sentence's attention, as lines between words and as a heat map.

import { byId, element, numberOptions, percent } from "./elements.js";
import { Task } from "./server.js";

const SVG = "http://www.w3.org/2000/svg";
const MEANINGS = {
  cross: "While it writes each word on the left, the decoder looks at these words of the source.",
  encoder: "Each word of the source, on the left, looks at these others.",
  decoder: "While it writes each word on the left, the decoder looks back at these.",
};
let maps, question;

const looking = new Task(async (ask) => receive(await ask("attention", question)), {
  problem: byId("attention-problem"),
  onFailure: () => setState("failed"),
});

/** Draw an alternative's attention, or without one nothing. The old picture goes at once. */
export function showAttention(alternative, languages) {
  const next = alternative && { read: alternative.read, written: alternative.written, ...languages };
  const isDrawn = byId("attention").dataset.state === "drawn";
  if (isDrawn && JSON.stringify(next) === JSON.stringify(question)) return;
  question = next;
  looking.cancel();
  setState(question && "awaited");
  if (question) looking.start();
}

function setState(state = "") {
  byId("attention").dataset.state = state;
  byId("attention").hidden = !state;
}

function receive(newMaps) {
  const [layers] = newMaps.cross.shape;
  if (!maps) { // The last layer but one is the most like an alignment.
    numberOptions(byId("layer"), layers);
    byId("layer").selectedIndex = Math.max(0, layers - 2);
  }
  maps = newMaps;
  for (const map of Object.values(maps)) map.weights = atob(map.weights);
  setState("drawn");
  draw();
}

for (const id of ["kind", "layer", "head"]) byId(id).addEventListener("change", draw);

function draw() {
  if (!maps) return;
  const map = maps[byId("kind").value];
  numberOptions(byId("layer"), map.shape[0]);
  numberOptions(byId("head"), map.shape[1], new Option("Mean", "mean"));
  byId("meaning").textContent = MEANINGS[byId("kind").value];
  const rows = weightsOf(map, Number(byId("layer").value), byId("head").value);
  drawLines(map, rows);
  drawHeat(map, rows);
}

function weightsOf({ shape: [, heads, height, width], queries, keys, weights }, layer, head) {
  const chosen = head === "mean" ? [...Array(heads).keys()] : [Number(head)];
  const at = (h, q, k) => weights.charCodeAt(((layer * heads + h) * height + q) * width + k) / 255;
  const mean = (q, k) => chosen.reduce((sum, h) => sum + at(h, q, k), 0) / chosen.length;
  return queries.map((_, q) => keys.map((_, k) => mean(q, k)));
}

function drawLines({ queries, keys }, rows) {
  const height = Math.max(queries.length, keys.length);
  const picture = shape("svg", {
    viewBox: `0 0 1 ${height}`, preserveAspectRatio: "none", "aria-hidden": true,
  });
  picture.style.height = `calc(${height} * var(--row))`;

  function show(only) {
    const lines = rows.flatMap((row, q) => row.map((opacity, k) => ({ q, k, opacity })));
    const visible = lines.filter(({ q, opacity }) => opacity > 0.01 && (only ?? q) === q);
    picture.replaceChildren(...visible.map(({ q, k, opacity }) =>
      shape("line", { x1: 0, x2: 1, y1: q + 0.5, y2: k + 0.5, opacity })));
    byId("readout").textContent = only === undefined
      ? "Point at a word on the left, or reach it with Tab, to see its lines alone."
      : `${queries[only]} → ${strongest(rows[only], keys)}`;
  }

  const buttons = queries.map((word, q) => element("button", {
    dir: "auto",
    onfocus: () => show(q), onclick: () => show(q), onmouseenter: () => show(q),
    onblur: () => show(), onmouseleave: () => show(),
  }, word));
  const seen = keys.map((word) => element("span", { title: word }, word));
  byId("lines").replaceChildren(element("div", {}, ...buttons), picture, element("div", {}, ...seen));
  show();
}

function strongest(row, keys) {
  const order = [...row.keys()].filter((k) => row[k] > 0.01).sort((a, b) => row[b] - row[a]);
  return order.slice(0, 3).map((k) => `${keys[k]} ${percent(row[k])}`).join(", ");
}

function drawHeat({ queries, keys }, rows) {
  function cell(weight, q, k) {
    const title = `${queries[q]} → ${keys[k]}: ${percent(weight)}`;
    const made = element("td", { title }, percent(weight));
    made.style.setProperty("--weight", percent(weight));
    return made;
  }

  const label = (word) => element("span", { title: word }, word);
  const titles = keys.map((word) => element("th", { scope: "col" }, label(word)));
  const body = rows.map((row, q) => element("tr", {},
    element("th", { scope: "row" }, label(queries[q])),
    ...row.map((weight, k) => cell(weight, q, k))));
  byId("heat").replaceChildren(
    element("thead", {}, element("tr", {}, element("td", {}), ...titles)),
    element("tbody", {}, ...body),
  );
}

function shape(tag, attributes) {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
