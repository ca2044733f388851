// The message box: its draft, and the buttons that send and stop.

import { byId } from "./dom.js";
import { composerExtensions } from "./hooks.js";
import { keepEntry, state } from "./state.js";

// Stop takes the place of Send, where the second half of a double tap would land on it.
const DOUBLE_TAP_MS = 600;
const [form, input, send, stop] = ["composer", "message", "send", "stop"].map(byId);
let draftName = "";
let stopTimer;

export const draft = () => input.value;

// On a touch screen, the keyboard would cover the answer.
export const focusInput = () => matchMedia("(hover: hover)").matches && input.focus();

export function showProblem(message = "") {
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
}

export function setDraft(text) {
  // Assigning even the same text would break off an input method's composition.
  if (input.value !== text) input.value = text;
  keepEntry("drafts", draftName, text || undefined);
  input.style.height = "auto";
  input.style.height = `${input.scrollHeight}px`;
}

/** Each conversation has a draft of its own. */
export function showDraftOf(conversationId) {
  draftName = conversationId ?? "";
  setDraft(state.drafts?.[draftName] ?? "");
}

/** While `busy`, nothing can be sent. `onStop` is given once there is a turn to stop. */
export function setBusy(busy, onStop) {
  const onButton = document.activeElement.matches("#send, #stop, .retry, [data-ask]");
  clearTimeout(stopTimer);
  send.hidden = busy;
  Object.assign(stop, { hidden: !busy, disabled: true, onclick: onStop });
  if (onStop) stopTimer = setTimeout(() => (stop.disabled = false), DOUBLE_TAP_MS);
  if (onButton) focusInput();
}

export const hasAttachments = () => composerExtensions.some((extension) => extension.hasContent?.());
export const clearAttachments = () => composerExtensions.forEach((extension) => extension.clear?.());

export async function collectAttachments() {
  const all = await Promise.all(composerExtensions.map((extension) => extension.collect?.()));
  return { body: Object.assign({}, ...all.map((each) => each?.body)), parts: all.flatMap((each) => each?.parts ?? []) };
}

export function startComposer(onSend) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    onSend(input.value);
  });
  input.addEventListener("input", () => setDraft(input.value));
  input.addEventListener("keydown", (event) => {
    // Safari ends a composition before the Enter that confirms it, and marks that key 229.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    form.requestSubmit();
  });
  const places = { form, input, buttons: byId("composer-buttons"), tray: byId("composer-tray") };
  for (const extension of composerExtensions) extension.mount?.(places);
}
