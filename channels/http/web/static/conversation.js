// The open conversation: reading it, sending to it, and following its running answer.

import { Answer, questionView } from "./answer.js";
import { follow, json, me, request } from "./api.js";
import * as composer from "./composer.js";
import { byId, failureView, h } from "./dom.js";
import { conversationPath, go, setAddress, setTitle } from "./routes.js";
import { listConversations } from "./sidebar.js";
import { embedded, keepEntry, state, tellTabs } from "./state.js";
import { clearThread, questions, show, showStored, suggestNext, wordsOf } from "./thread.js";

const [MAX_LENGTH, MAX_VISITOR_LENGTH] = [100_000, 4000];
const UNFINISHED = "That answer was not finished. If you had asked for a change, check whether it was made.";
const TOO_LONG = "Your message is too long. Shorten it, and send it again.";
const REFUSALS = {
  TURN_ACTIVE: "Your earlier question is still being answered. Wait for it or stop it, then send this one.",
  ALREADY_ANSWERED: "",
  PAYLOAD_TOO_LARGE: TOO_LONG,
  // The agent's reason would name its settings.
  ...(embedded && { FORBIDDEN: "Chat is unavailable. Please try again in a little while." }),
};

// `id` is null until a new conversation's first message. `signal` is aborted when the person leaves the
// conversation: its turn then goes on without us, and is saved.
let id = null;
let signal;
let busy = true;
let answering = false;
// Turns whose events the agent no longer has.
const lost = new Set();

// `randomUUID` is missing on plain HTTP.
const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

function setBusy(now, turnId) {
  [busy, answering] = [now, Boolean(turnId)];
  composer.setBusy(now, turnId && (() => stop(turnId)));
  suggestNext(!now);
}

async function stop(turnId) {
  await request(`/turns/${turnId}/cancel`, { body: {} }).catch((error) => {
    if (error.status !== 404) composer.showProblem(error.message);
  });
}

function changed() {
  listConversations();
  tellTabs({ changed: id });
}

function giveBack(text) {
  if (!composer.draft().includes(text)) composer.setDraft([text, composer.draft()].filter(Boolean).join("\n"));
}

/** Shows a turn's events to their end. `response` is its stream, if that is open. */
async function watch(asked, answer, response, again) {
  const visit = signal;
  setBusy(true, answer.turnId);
  try {
    for await (const { event, data } of follow(answer.turnId, response, visit)) {
      answer.handle(event, data);
      if (data?.code === "UNLINKED") {
        giveBack(wordsOf(asked));
        location.reload();
      }
      // Asking again could repeat a write.
      if (event === "error" && !data.writes && again) {
        answer.place(h("button", { class: "button small retry", click: again }, "Ask again"));
      }
      if (data?.code === "INTERRUPTED") lost.add(answer.turnId);
    }
  } catch (error) {
    if (visit.aborted) return;
    if (error.status === 404) {
      // After a long absence or a restart, the transcript has whatever was saved.
      lost.add(answer.turnId);
      for (const element of [asked, answer.element]) element.remove();
      return load();
    }
    answer.handle("error", error);
  }
  if (visit.aborted) return;
  keepEntry("sent", id, undefined);
  if (byId("problem").textContent === REFUSALS.TURN_ACTIVE) composer.showProblem();
  setBusy(false);
  changed();
}

/** `repeated` is what went with the text the first time, for a question that is asked again. */
export async function ask(text, repeated) {
  if (!(text.trim() || repeated || composer.hasAttachments())) return;
  if (busy) return answering && composer.showProblem(REFUSALS.TURN_ACTIVE);
  if ([...text].length > (me.kind === "visitor" ? MAX_VISITOR_LENGTH : MAX_LENGTH)) return composer.showProblem(TOO_LONG);
  const visit = signal;
  composer.showProblem();
  setBusy(true);
  let attached;
  try {
    attached = repeated ?? (await composer.collectAttachments());
  } catch (error) {
    composer.showProblem(error.message);
  }
  if (visit.aborted) return;
  if (!attached) return setBusy(false);
  const rest = composer.draft() === text ? "" : composer.draft();
  composer.setDraft("");
  setAddress(conversationPath((id ??= newId())));
  composer.showDraftOf(id);
  composer.setDraft(rest);
  await send(text, attached, !repeated);
}

/** For a button that speaks for the person. While an answer runs, its words wait in the box. */
export const askOrDraft = (text) => (busy ? giveBack(text) : ask(text, { body: {}, parts: [] }));

async function send(text, attached, fresh) {
  const [visit, earlier, position] = [signal, state.sent?.[id], questions().length];
  // A message that may have arrived goes again under the same id, so the agent answers it only once.
  const sent = { messageId: earlier?.text === text ? earlier.messageId : newId(), text, position };
  keepEntry("sent", id, sent);
  const [asked, answer] = [questionView([...(text ? [{ type: "text", text }] : []), ...attached.parts]), new Answer(id)];
  show(asked, answer.element);
  let response;
  try {
    const body = { ...attached.body, message: text, messageId: sent.messageId, conversationId: id, approvals: true };
    response = await request("/chat", { body, signal: visit });
  } catch (error) {
    if (visit.aborted) return;
    for (const element of [asked, answer.element]) element.remove();
    giveBack(text);
    composer.showProblem(REFUSALS[error.code] ?? error.message);
    if (error.status === 409) return load();
    show();
    return setBusy(false);
  }
  answer.turnId = response.headers.get("X-Turn-Id");
  keepEntry("sent", id, { ...sent, accepted: true });
  if (fresh) composer.clearAttachments();
  changed();
  await watch(asked, answer, response, () => ask(text, attached));
}

/** Holds the last message from this tab against what the agent has, so that it is neither lost nor sent twice. */
function settleSent(running) {
  const sent = state.sent?.[id];
  if (!sent) return;
  if (questions().slice(sent.position).map(wordsOf).includes(sent.text)) {
    if (!sent.accepted) {
      if (composer.draft() === sent.text) composer.setDraft("");
      composer.clearAttachments();
      composer.showProblem();
    }
    return keepEntry("sent", id, running ? { ...sent, accepted: true } : undefined);
  }
  if (!composer.draft()) composer.setDraft(sent.text);
  if (!sent.accepted) return;
  keepEntry("sent", id, undefined);
  composer.showProblem(UNFINISHED);
}

const read = (from) => json(`/conversations/${encodeURIComponent(id)}/messages?from=${from}`, { signal });

function showFailure(...failure) {
  clearThread();
  byId("composer").hidden = busy = true;
  show(failureView(...failure));
}

function showMissing() {
  if (state.sent?.[id] && !questions().length) {
    settleSent();
    show();
    return setBusy(false);
  }
  if (embedded) return go("");
  showFailure("This conversation was deleted, or is someone else's.", () => go(""), "New conversation");
}

/** Adds what the agent has and the screen lacks. `found` is that, if it is already read. */
async function load(found) {
  const visit = signal;
  setBusy(true);
  try {
    found ??= await read(questions().length);
  } catch (error) {
    if (visit.aborted) return;
    return error.status === 404 ? showMissing() : showFailure(error.message, () => go(conversationPath(id)));
  }
  if (found.title) setTitle(found.title);
  await showStored(found.messages, id, visit);
  if (visit.aborted) return;
  const running = !lost.has(found.running?.turnId) && found.running;
  const [asked, answer] = running ? [questionView(running.parts), new Answer(id)] : [];
  show(...(running ? [asked, answer.element] : []));
  settleSent(running);
  if (found.unfinished) composer.showProblem(UNFINISHED);
  if (!running) return setBusy(false);
  answer.turnId = running.turnId;
  const words = running.parts.every(({ type }) => type === "text") && wordsOf(asked);
  await watch(asked, answer, null, words && (() => ask(words)));
}

/** Shows what was said in another tab or on another device. With no connection, the screen stays as it is. */
export async function catchUp() {
  if (busy || !id || signal.aborted || !me.id) return;
  const [visit, count] = [signal, questions().length];
  const found = await read(count).catch((error) => error);
  if (busy || visit.aborted || count !== questions().length) return;
  if (found.status === 404 && count) showMissing();
  else if (found.running || found.messages?.length) await load(found);
}

/** Shows a conversation, or a new one for null. */
export function openConversation(conversationId, untilLeft) {
  [id, signal] = [conversationId, untilLeft];
  clearThread();
  composer.showProblem();
  composer.showDraftOf(id);
  composer.focusInput();
  if (id) return load();
  show();
  setBusy(false);
}
