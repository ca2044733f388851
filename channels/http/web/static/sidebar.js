import { json } from "./api.js";
import { byId, h } from "./dom.js";
import { memory } from "./memory.js";

const [list, older, menu] = ["conversations", "older", "menu"].map(byId);
let latest = 0;

/** On a narrow screen the sidebar is a drawer. Returns whether it was open. */
export function setDrawer(open) {
  const wasOpen = document.body.classList.contains("drawer-open");
  document.body.classList.toggle("drawer-open", open);
  menu.ariaExpanded = open;
  document.querySelector("main").inert = open;
  if (open !== wasOpen) (open ? byId("sidebar").querySelector("button") : menu).focus();
  return wasOpen;
}

export function markCurrent() {
  for (const button of list.querySelectorAll("button")) button.ariaCurrent = button.value === memory.conversation;
}

/** The agent lists a conversation only once its first answer is saved. */
function unlisted(listed) {
  return Object.entries(memory.turns ?? {})
    .filter(([id, turn]) => turn?.position === 0 && !listed.some(({ conversationId }) => conversationId === id))
    .map(([conversationId, { question }]) => ({ conversationId, preview: question }))
    .reverse();
}

export async function listConversations(open, cursor) {
  const asked = ++latest;
  const page = await json(`/conversations${cursor ? `?cursor=${cursor}` : ""}`).catch(() => null);
  if (!page || asked !== latest) return;
  const entries = [...(cursor ? [] : unlisted(page.conversations)), ...page.conversations];
  const items = entries.map(({ conversationId, preview, lastTurnAt }) => {
    const title = lastTurnAt && new Date(lastTurnAt).toLocaleString();
    return h("li", {}, h("button", { value: conversationId, title, click: () => open(conversationId) }, preview));
  });
  // Replacing a list that has not changed would cost its focus, a click in progress and its older pages.
  if (!cursor && items.length && items.every((item, n) => item.firstChild.value === list.children[n]?.firstChild.value)) {
    return items.forEach((item, n) => (list.children[n].firstChild.title = item.firstChild.title));
  }
  if (cursor) list.append(...items);
  else list.replaceChildren(...items);
  older.hidden = !page.nextCursor;
  older.onclick = () => listConversations(open, page.nextCursor);
  markCurrent();
}

menu.addEventListener("click", () => setDrawer(true));
byId("shade").addEventListener("click", () => setDrawer(false));
matchMedia("(min-width: 821px)").addEventListener("change", () => setDrawer(false));
