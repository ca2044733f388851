// Files in a message: picked, dropped or pasted. Each is uploaded at once, so that sending does not wait for it.

import { json, me } from "./api.js";
import { showProblem } from "./composer.js";
import { announce, h, icon } from "./dom.js";
import { composerExtensions, partViews } from "./hooks.js";

const [MAX_FILES, MAX_MEGABYTES] = [10, 25];
const CLIP = "M20 11.5l-8 8a5 5 0 0 1-7-7l8.5-8.5a3.3 3.3 0 0 1 4.7 4.7l-8.5 8.5a1.7 1.7 0 0 1-2.4-2.4l7.7-7.7";
const SHEET = "M6 3h8l5 5v13H6zM14 3v5h5";
// Each is `{ file, view, upload }`, where `upload` resolves to the id, or is null after a failure.
const attached = new Set();
let collected = [];
let tray;

function size(bytes) {
  const [unit, value] = bytes < 2 ** 20 ? ["kilobyte", Math.ceil(bytes / 2 ** 10)] : ["megabyte", bytes / 2 ** 20];
  return new Intl.NumberFormat(undefined, { style: "unit", unit, maximumFractionDigits: 1 }).format(value);
}

const chip = (name, detail, button) => h("div", { class: "file" }, icon(SHEET), h("bdi", { title: name }, name), h("small", {}, detail), button);

partViews.file = ({ name, size: bytes, notice }) =>
  h("div", {}, chip(name, bytes && size(bytes)), notice && h("small", { class: "file-notice", dir: "auto" }, notice));

async function upload(entry) {
  const [body, detail] = [new FormData(), entry.view.querySelector("small")];
  body.append("file", entry.file);
  detail.textContent = "Uploading";
  try {
    const { fileId } = await json("/files", { body, signal: entry.abort.signal });
    detail.textContent = size(entry.file.size);
    return fileId;
  } catch (error) {
    // Sending tries it again.
    entry.upload = null;
    detail.textContent = "Not uploaded";
    throw new Error(`${entry.file.name}: ${error.message}`);
  }
}

function remove(entry) {
  entry.abort.abort();
  entry.view.remove();
  attached.delete(entry);
}

function refusal(file) {
  if (file.size > MAX_MEGABYTES * 2 ** 20) return `It is larger than ${MAX_MEGABYTES} MB, the most that a file may be.`;
  if (!file.size) return "It is empty.";
  return attached.size === MAX_FILES && `A message may have ${MAX_FILES} files.`;
}

function add(files, input) {
  const problems = [];
  for (const file of files) {
    const why = refusal(file);
    if (why) {
      problems.push(`${file.name}: ${why}`);
      continue;
    }
    const click = () => (remove(entry), showProblem(), input.focus());
    const button = h("button", { class: "round", type: "button", "aria-label": `Remove ${file.name}`, click }, icon("M7 7l10 10M17 7L7 17"));
    const entry = { file, view: chip(file.name, "", button), abort: new AbortController() };
    attached.add(entry);
    tray.append(entry.view);
    (entry.upload = upload(entry)).catch((error) => attached.has(entry) && showProblem(error.message));
    announce(`Attached ${file.name}`);
  }
  showProblem(problems.slice(0, 3).join(" "));
  input.focus();
}

function mount({ form, input, buttons, tray: place }) {
  const isFiles = ({ dataTransfer }) => dataTransfer.types.includes("Files");
  const mark = (over) => form.classList.toggle("dropping", over);
  // Left to itself, the browser would open a dropped file in place of the chat.
  addEventListener("dragover", (event) => isFiles(event) && (event.preventDefault(), mark(me.files)));
  addEventListener("dragleave", ({ relatedTarget }) => relatedTarget || mark(false));
  addEventListener("drop", (event) => {
    if (!isFiles(event)) return;
    event.preventDefault();
    mark(false);
    if (!me.files) showProblem("Files cannot be sent here. Please type your message.");
    else if (!form.hidden) add(event.dataTransfer.files, input);
  });
  if (!me.files) return;
  tray = place;
  const picker = h("input", { type: "file", multiple: "multiple", hidden: "hidden" });
  picker.addEventListener("change", () => (add([...picker.files], input), (picker.value = "")));
  const click = () => picker.click();
  buttons.append(h("button", { class: "round", type: "button", "aria-label": "Attach files", click }, icon(CLIP)), picker);
  input.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Cells copied from a spreadsheet come with a picture of themselves.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    add(files, input);
  });
}

composerExtensions.push({
  mount,
  hasContent: () => attached.size > 0,
  async collect() {
    collected = [...attached];
    const files = await Promise.all(collected.map((entry) => (entry.upload ??= upload(entry))));
    return { body: files.length ? { files } : {}, parts: collected.map(({ file }) => ({ type: "file", name: file.name, size: file.size })) };
  },
  // A file that was added meanwhile goes with the next message.
  clear: () => collected.splice(0).forEach(remove),
});
