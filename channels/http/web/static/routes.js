// Addresses: "" is a new conversation, "c/ID" a past one, and any other path a page of hooks.js.

import { embedded, keep, state } from "./state.js";

const NAME = document.title;
let onChange;

export const conversationPath = (id) => (id ? `c/${encodeURIComponent(id)}` : "");
export const addressOf = (path) => (path ? `#/${path}` : location.pathname);

// The widget has no address bar, and must leave the site's Back button alone.
export const currentPath = () => (embedded ? conversationPath(state.conversation) : location.hash.slice(2));

export function conversationIn(path) {
  if (!path.startsWith("c/")) return null;
  try {
    return decodeURIComponent(path.slice(2));
  } catch {
    return path.slice(2);
  }
}

export function setTitle(title) {
  document.title = title ? `${title} – ${NAME}` : NAME;
}

/** Changes the address of what is on screen. */
export function setAddress(path) {
  if (embedded) keep({ conversation: conversationIn(path) });
  else history.replaceState(null, "", addressOf(path));
}

export function go(path) {
  if (!embedded && path !== currentPath()) history.pushState(null, "", addressOf(path));
  else setAddress(path);
  onChange(path);
}

/** A click handler for a link to `path`, which leaves "open in a new tab" to the browser. */
export const goOnClick = (path) => (event) => {
  if (!embedded && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
  event.preventDefault();
  go(path);
};

export function startRoutes(show) {
  onChange = show;
  addEventListener("popstate", () => show(currentPath()));
  show(currentPath());
}
