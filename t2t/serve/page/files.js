// Sending a file, and offering its translation with the server's summary and warnings.

import { byId, element } from "./elements.js";
import { chosen, nameOf } from "./languages.js";
import { Refusal, Task } from "./server.js";

const PAUSE_MS = 250;
let settings, file, link;

const uploading = new Task(async (ask, signal) => {
  const { name } = file, form = new FormData(), content = await read(file);
  signal.throwIfAborted();
  for (const [field, value] of Object.entries(chosen())) form.set(field, value);
  form.set("file", content, name);
  byId("download").replaceChildren(`Translating ${name}…`);
  const answer = await ask("translate_file", form);
  // The server keeps the translation only for minutes, so the page takes a copy at once.
  const token = answer.translatedFileUrl.split("/").pop(); // Its host may be behind a proxy.
  offer(await ask(`download_file/${token}`), answer);
}, {
  problem: byId("file-problem"),
  onFailure() {
    byId("download").replaceChildren();
    byId("file-problem").scrollIntoView({ block: "nearest" });
  },
});

export function offerUploads(newSettings) {
  settings = newSettings;
  byId("upload").hidden = !settings.filesTranslation;
  byId("file").accept = settings.supportedFilesFormat.join(",");
  byId("formats").textContent = `The formats are ${settings.fileFormats}.`;
}

/** What to send of a file. Of one in another format, the server needs only the name to refuse it. */
async function read(chosenFile) {
  const { name, size } = chosenFile, { supportedFilesFormat, fileByteLimit } = settings;
  const ending = name.match(/(?<=.)\.[^.]+$/)?.[0].toLowerCase();
  if (ending && !supportedFilesFormat.includes(ending)) return new Blob();
  if (size > fileByteLimit) {
    const [bytes, most] = [size, fileByteLimit].map((count) => count.toLocaleString("en"));
    throw new Refusal(`${name} has ${bytes} bytes, and the most is ${most}. Send it in parts.`);
  }
  try {
    return new Blob([await chosenFile.arrayBuffer()]);
  } catch {
    throw new Refusal(`${name} has changed or moved since you chose it. Choose it again.`);
  }
}

function offer(translation, { summary, detectedLanguage, warnings = [] }) {
  if (link) URL.revokeObjectURL(link.href);
  const { name } = translation;
  link = element("a", { href: URL.createObjectURL(translation), download: name }, `Download ${name}`);
  const facts = [
    detectedLanguage && `Detected: ${nameOf(detectedLanguage.language)}.`,
    typeof summary === "string" && summary,
  ];
  byId("download").replaceChildren(link, " ", element("span", { className: "note" }, facts.filter(Boolean).join(" ")));
  if (!warnings.length) return;
  byId("download").append(
    element("p", {}, warnings.length > 1 ? `${warnings.length} things to check:` : "One thing to check:"),
    element("ul", {}, ...warnings.map((warning) => element("li", {}, warning))));
}

function upload() {
  byId("download").replaceChildren();
  if (file) uploading.start(PAUSE_MS);
}

byId("file").addEventListener("change", ({ target }) => {
  if (!target.files.length) return;
  [file] = target.files;
  target.value = ""; // Otherwise choosing the same file again, once corrected, would be no change.
  upload();
});
for (const id of ["key", "source", "target"]) byId(id).addEventListener("input", upload);
