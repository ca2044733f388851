// The list of conversations, with search, rename and delete, and the links to the other pages.

import { json, request } from "./api.js";
import { announce, byId, confirmed, h, icon } from "./dom.js";
import { conversationMarkers } from "./hooks.js";
import { addressOf, conversationPath, currentPath, go, goOnClick, setTitle } from "./routes.js";
import { keepEntry, tellTabs } from "./state.js";

const PENCIL = "M4 20l1-4L16 5l3 3L8 19z";
const BIN = "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13";
const TYPING_MS = 200;
const ENOUGH = 20;
const [list, older, menu, search, status] = ["conversations", "older", "menu", "search", "list-status"].map(byId);
let latest = 0;
let firstPage = "";
let typing;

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
  for (const link of byId("sidebar").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === addressOf(currentPath()) ? "page" : null;
  }
}

const linkTo = (path, ...children) => h("a", { href: addressOf(path), click: goOnClick(path) }, ...children);

export function listPages(pages) {
  byId("pages").append(...pages.map((page) => h("li", {}, linkTo(page.path, page.icon && icon(page.icon), page.title))));
}

/** Resolves to whether the agent made the change. */
async function change(id, options) {
  try {
    await request(`/conversations/${encodeURIComponent(id)}`, options);
    return true;
  } catch (error) {
    status.textContent = error.message;
    return error.status === 404;
  } finally {
    tellTabs({ changed: id });
  }
}

function rename(item, conversation) {
  const { conversationId, title } = conversation;
  const input = h("input", { "aria-label": "Name", dir: "auto", maxlength: "120", value: title, keydown, blur: finish });
  let finished = false;

  function keydown(event) {
    if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    if (event.key === "Escape") input.value = title;
    finish();
  }

  async function finish() {
    if (finished) return;
    finished = true;
    const name = input.value.trim();
    const renamed = name && name !== title && (await change(conversationId, { method: "PATCH", body: { title: name } }));
    const [hadFocus, redrawn] = [document.activeElement === input, entryView({ ...conversation, ...(renamed && { title: name }) })];
    item.replaceWith(redrawn);
    if (hadFocus) redrawn.firstChild.focus();
    if (renamed && currentPath() === conversationPath(conversationId)) setTitle(name);
    markCurrent();
  }

  item.replaceChildren(input);
  input.focus();
  input.select();
}

async function remove({ conversationId, title }) {
  const warning = h("span", {}, "“", h("bdi", {}, title), "” is erased for good, with its files and downloads.");
  if (!(await confirmed("Delete this conversation?", warning, "Delete"))) return;
  if (!(await change(conversationId, { method: "DELETE" }))) return;
  if (currentPath() === conversationPath(conversationId)) go("");
  else search.focus();
  for (const map of ["drafts", "sent"]) keepEntry(map, conversationId, undefined);
  announce("The conversation was deleted.");
  await listConversations();
}

function entryView(conversation) {
  const { conversationId, title, lastTurnAt, match } = conversation;
  const excerpt = match && h("small", { dir: "auto" }, match);
  const link = linkTo(conversationPath(conversationId), h("span", { dir: "auto" }, title), excerpt);
  link.title = `${title}\n${new Date(lastTurnAt).toLocaleString()}`;
  const action = (label, outline, click) =>
    h("button", { class: "round", title: label, "aria-label": `${label} ${title}`, click }, icon(outline));
  const item = h(
    "li",
    {},
    link,
    action("Rename", PENCIL, () => rename(item, conversation)),
    action("Delete", BIN, () => remove(conversation)),
  );
  for (const mark of conversationMarkers) mark(link, conversation);
  return item;
}

/** The agent searches a limited number of conversations for each request, so a search may take several. */
async function readPage(query, wanted) {
  const conversations = [];
  for (;;) {
    const { conversations: found, nextCursor } = await json(`/conversations?${query}`);
    conversations.push(...found);
    if (!nextCursor || conversations.length >= ENOUGH || !wanted()) return { conversations, nextCursor };
    query.set("cursor", nextCursor);
  }
}

export async function listConversations(cursor) {
  const [asked, words] = [++latest, search.value.trim()];
  const query = new URLSearchParams({ ...(words && { q: words }), ...(cursor && { cursor }) });
  const page = await readPage(query, () => asked === latest).catch(() => null);
  if (asked !== latest) return;
  status.textContent = page ? "" : "The list could not be loaded.";
  if (!page) return;
  if (words && !cursor && !page.conversations.length) status.textContent = "No conversation matches.";
  // Replacing a list that has not changed would cost a click in progress and its older pages.
  const listed = JSON.stringify(page.conversations);
  if (!cursor && (listed === firstPage || list.querySelector("input"))) return;
  const focused = list.querySelector("li:focus-within a")?.hash;
  if (!cursor) {
    firstPage = listed;
    list.replaceChildren();
  }
  list.append(...page.conversations.map(entryView));
  if (focused) [...list.querySelectorAll("a")].find(({ hash }) => hash === focused)?.focus();
  older.hidden = !page.nextCursor;
  older.onclick = () => listConversations(page.nextCursor);
  markCurrent();
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(listConversations, TYPING_MS);
});
menu.addEventListener("click", () => setDrawer(true));
byId("shade").addEventListener("click", () => setDrawer(false));
matchMedia("(max-width: 820px), (max-height: 520px)").addEventListener("change", () => setDrawer(false));
