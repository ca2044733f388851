// Thumbs under each answer, with an optional comment.

import { json } from "./api.js";
import { h, icon } from "./dom.js";
import { answerFooters } from "./hooks.js";
import { embedded } from "./state.js";

export const THUMBS = {
  up: ["Good answer", "M7 10v11H3V10zM7 10l4-8a3 3 0 0 1 3 3v4h5a2 2 0 0 1 2 2.4l-1.5 8A2 2 0 0 1 17.5 21H7"],
  down: ["Bad answer", "M7 14V3H3v11zM7 14l4 8a3 3 0 0 0 3-3v-4h5a2 2 0 0 0 2-2.4l-1.5-8A2 2 0 0 0 17.5 3H7"],
};
const READER = embedded ? "our team" : "the operator";
const HINT = `A rating shares this question and answer with ${READER}.`;
const SHARED = `This question and answer are shared with ${READER}. Press the thumb again to take that back.`;

// The answers of a conversation are drawn together, and share one request for their ratings.
const loading = new Map();

function ratingsAt(path) {
  if (!loading.has(path)) {
    const request = json(path).then(({ feedback }) => feedback, () => []);
    loading.set(path, request.finally(() => loading.delete(path)));
  }
  return loading.get(path);
}

answerFooters.push(({ element, turnId, conversationId }) => {
  if (!turnId || !conversationId) return undefined;
  const path = `/conversations/${encodeURIComponent(conversationId)}/feedback`;
  let rating = null;
  let saving = Promise.resolve();
  const status = h("span", { class: "hint", role: "status" }, HINT);
  const comment = h("input", { dir: "auto", maxlength: "2000", "aria-label": "Comment", placeholder: "Add a comment (optional)" });
  const form = h("form", { hidden: true, submit: send }, comment, h("button", { class: "button small" }, "Share comment"));
  const buttons = Object.entries(THUMBS).map(([value, [label, outline]]) =>
    h("button", { class: "round", value, "aria-label": label, "aria-pressed": "false", title: `${label}. ${HINT}`, click: () => press(value) }, icon(outline)),
  );
  const view = h("div", { class: "rating" }, h("div", {}, ...buttons, status), form);

  function show(given, message = given ? SHARED : HINT) {
    rating = given?.rating ?? null;
    for (const button of buttons) button.ariaPressed = String(button.value === rating);
    view.classList.toggle("told", message !== HINT);
    status.textContent = message;
    if (!given) [form.hidden, comment.value] = [true, ""];
  }

  /** One request at a time, so that the last press is what is stored. */
  function save(change) {
    saving = saving.then(change).catch(({ message }) => {
      view.classList.add("told");
      status.textContent = message;
    });
  }

  function press(value) {
    save(async () => {
      if (value === rating) return show(null, (await json(`${path}/${turnId}`, { method: "DELETE" })) && "Your rating is removed.");
      show(await json(`${path}/${turnId}`, { method: "PUT", body: { rating: value } }));
      form.hidden = false;
      form.scrollIntoView({ block: "nearest" });
    });
  }

  function send(event) {
    event.preventDefault();
    save(async () => {
      const given = await json(`${path}/${turnId}`, { method: "PUT", body: { rating, comment: comment.value } });
      show(given, `Thank you. Your comment, this question and this answer are shared with ${READER}.`);
      form.hidden = true;
      buttons.find((button) => button.value === rating).focus();
    });
  }

  // An answer that is on the page already has only just been written.
  if (!element.isConnected) {
    save(async () => {
      const given = (await ratingsAt(path)).find((each) => each.turnId === turnId);
      comment.value = given?.comment ?? "";
      show(given);
    });
  }
  return view;
});
