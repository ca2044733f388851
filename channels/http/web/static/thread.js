// The messages on screen, and what stands in for them while there are none.

import { questionView, storedAnswerView } from "./answer.js";
import { byId, pause } from "./dom.js";

const [thread, scroller, next] = ["thread", "scroller", "next"].map(byId);
let following = true;
let lastTop = 0;

export const questions = () => [...thread.querySelectorAll(".question")];
export const wordsOf = (question) => question?.querySelector(":scope > p")?.textContent ?? "";

export function clearThread() {
  thread.replaceChildren();
  byId("welcome").hidden = next.hidden = following = true;
}

/** Adds views at the end and scrolls to them. With nothing to show, the welcome is shown. */
export function show(...views) {
  thread.append(...views);
  following ||= views.length > 0;
  byId("welcome").hidden = thread.children.length > 0;
}

/** Latest first and a few at a time, so that a long conversation opens at once. */
export async function showStored(messages, conversationId, signal) {
  let later = null;
  for (const [index, message] of [...messages.entries()].reverse()) {
    if (signal.aborted) return;
    const view = message.role === "user" ? questionView(message.parts) : storedAnswerView(message, conversationId);
    later = thread.insertBefore(view, later);
    if (message.parts.length > 1 || index % 20 === 19) await pause(0);
  }
}

/** Someone who is trying the suggested questions is offered the rest of them. */
export function suggestNext(offer) {
  const asked = questions().map(wordsOf);
  const buttons = [...next.children];
  for (const button of buttons) button.hidden = asked.includes(button.textContent);
  next.hidden = !offer || !buttons.some(({ textContent }) => textContent === asked.at(-1));
}

// Keep the latest text in view, unless the reader has scrolled up.
scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  following = scrollHeight - scrollTop - clientHeight < 40 || (following && scrollTop >= lastTop);
  lastTop = scrollTop;
});
const growth = new ResizeObserver(() => {
  if (following && thread.children.length) scroller.scrollTop = scroller.scrollHeight;
  // Content that shrinks scrolls the page up too, and that must not pass for the reader's doing.
  lastTop = scroller.scrollTop;
});
for (const element of [thread, scroller, next]) growth.observe(element);
