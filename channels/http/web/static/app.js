import { Answer, questionView, storedAnswerView } from "./answer.js";
import { follow, json, request } from "./api.js";
import { byId, h, pause } from "./dom.js";
import { passGate } from "./gate.js";
import { embedded, memory, remember, rememberTurn, runningTurn, tellHost } from "./memory.js";
import { listConversations, markCurrent, setDrawer } from "./sidebar.js";

const [thread, scroller, input, composer] = ["thread", "scroller", "message", "composer"].map(byId);
// Aborted when the person leaves the conversation. Its turn goes on without us, and is saved.
let visit = new AbortController();
let busy = false;
let following = true;
const UNFINISHED = "That answer was not finished. If you had asked for a change, check whether it was made.";

// `randomUUID` is missing on plain HTTP.
const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

// On a touch screen, the keyboard would cover the answer.
const focusInput = () => matchMedia("(hover: hover)").matches && input.focus();

function setBusy(now) {
  const onButton = document.activeElement.matches("#send, #stop, .retry, [data-ask]");
  busy = byId("send").hidden = now;
  Object.assign(byId("stop"), { hidden: !now, disabled: !runningTurn() });
  if (onButton) focusInput();
  suggestNext();
}

/** Someone who is trying the suggested questions is offered the rest of them. */
function suggestNext() {
  const asked = [...thread.querySelectorAll(".question")].map(({ textContent }) => textContent);
  const buttons = [...byId("next").children];
  for (const button of buttons) button.hidden = asked.includes(button.textContent);
  byId("next").hidden = busy || !buttons.some(({ textContent }) => textContent === asked.at(-1));
}

function showProblem(message = "") {
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
}

function show(...views) {
  thread.append(...views);
  byId("welcome").hidden = thread.children.length > 0;
}

function setDraft(draft) {
  input.value = draft;
  remember({ draft });
  input.style.height = "auto";
  input.style.height = `${input.scrollHeight}px`;
}

async function watch(answer, response, signal) {
  const { id, question } = runningTurn();
  setBusy(true);
  listConversations(open);
  try {
    for await (const { event, data } of follow(id, response, signal)) {
      answer[event]?.(data);
      if (data?.code === "UNLINKED") return signInAgain(question);
      // Asking again could repeat a write.
      if (event === "error" && !data.writes) answer.element.append(retryButton(question));
    }
  } catch (error) {
    if (error.status === 401) return location.reload();
    if (error.status === 404 && !signal.aborted) return recover();
    answer.error(error);
  }
  if (signal.aborted) return;
  rememberTurn(undefined);
  setBusy(false);
  listConversations(open);
}

const retryButton = (question) => h("button", { class: "button small retry", click: () => ask(question) }, "Ask again");

/** The turn's events are gone, after a long absence or a restart. The transcript has whatever was saved. */
async function recover() {
  const [{ question, position }, { conversation }] = [runningTurn(), memory];
  rememberTurn(undefined);
  await open(conversation);
  listConversations(open);
  if (conversation !== memory.conversation || thread.children.length > position + 1) return;
  if (!input.value) setDraft(question);
  showProblem(UNFINISHED);
}

function signInAgain(question) {
  remember({ draft: question, turns: {} });
  location.reload();
}

async function ask(question) {
  if (busy || !question.trim()) return;
  const { signal } = visit;
  const [position, asked, answer] = [thread.children.length, questionView(question), new Answer()];
  if (question === input.value) setDraft("");
  remember({ conversation: memory.conversation ?? newId() });
  showProblem();
  setBusy(true);
  show(asked, answer.element);
  following = true;
  try {
    const body = { message: question, conversationId: memory.conversation, approvals: true };
    const response = await request("/chat", { body, signal });
    rememberTurn({ id: response.headers.get("X-Turn-Id"), question, position });
    await watch(answer, response, signal);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) return signInAgain(question);
    asked.remove();
    answer.element.remove();
    show();
    setBusy(false);
    setDraft([question, input.value].filter(Boolean).join("\n"));
    showProblem(error.message);
  }
}

async function showStored(conversation, count, signal) {
  const { history, renders, unfinished } = await json(`/conversations/${encodeURIComponent(conversation)}`, { signal });
  if (unfinished && !runningTurn()) showProblem(UNFINISHED);
  // Latest first and a few at a time, so that a long conversation opens at once.
  for (const [index, { role, content }] of [...history.slice(0, count).entries()].reverse()) {
    if (signal.aborted) return;
    const visuals = renders.filter((render) => render.index === index).map(({ payload }) => payload);
    thread.prepend(role === "user" ? questionView(content) : storedAnswerView(content, visuals));
    if (visuals.length || index % 20 === 19) await pause(0);
  }
}

/** Shows a conversation, or a new one for null, and picks up its running turn. */
async function open(conversation) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  remember({ conversation });
  const turn = runningTurn();
  thread.replaceChildren();
  following = true;
  markCurrent();
  setDrawer(false);
  showProblem();
  setBusy(Boolean(conversation));
  if (conversation) {
    byId("welcome").hidden = true;
    await showStored(conversation, turn?.position, signal).catch((error) => {
      if (error.status !== 404 && !signal.aborted) showProblem(error.message);
    });
    if (signal.aborted) return;
  }
  setBusy(false);
  focusInput();
  if (!turn) return show();
  const answer = new Answer();
  show(questionView(turn.question), answer.element);
  await watch(answer, null, signal);
}

async function stop() {
  await request(`/turns/${runningTurn().id}/cancel`, { body: {} }).catch((error) => {
    if (error.status !== 404) showProblem(error.message);
  });
}

async function signOut(kind) {
  try {
    if (kind === "linked") await request("/logout", { body: {} });
    remember({ token: null, conversation: null, turns: {}, draft: "" });
    location.reload();
  } catch (error) {
    showProblem(error.message);
  }
}

// Keep the latest text in view, unless the reader has scrolled up.
let lastTop = 0;
scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  following = scrollHeight - scrollTop - clientHeight < 40 || (following && scrollTop >= lastTop);
  lastTop = scrollTop;
});
const growth = new ResizeObserver(
  () => following && thread.children.length && (scroller.scrollTop = scroller.scrollHeight),
);
for (const element of [thread, scroller, byId("next")]) growth.observe(element);

// Opening the widget again gives the focus to its frame as a whole.
addEventListener("focus", () => embedded && document.activeElement === document.body && focusInput());
byId("close")?.addEventListener("click", () => tellHost({ close: true }));
addEventListener("keydown", ({ key }) => key === "Escape" && !setDrawer(false) && tellHost({ close: true }));
composer.addEventListener("submit", (event) => {
  event.preventDefault();
  ask(input.value);
});
input.addEventListener("input", () => setDraft(input.value));
input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});
byId("stop").addEventListener("click", stop);

const kind = await passGate();
for (const button of document.querySelectorAll("[data-new]")) button.addEventListener("click", () => open(null));
for (const button of document.querySelectorAll("[data-ask]"))
  button.addEventListener("click", () => ask(button.textContent));
byId("sign-out").hidden = kind !== "linked" && !memory.token;
byId("sign-out").addEventListener("click", () => signOut(kind));
composer.hidden = false;
setDraft(memory.draft ?? "");
listConversations(open);
open(memory.conversation ?? null);
