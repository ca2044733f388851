// What the page does only inside the widget's frame.

import { focusInput } from "./composer.js";
import { byId } from "./dom.js";
import { embedded, modal, tellHost } from "./state.js";

const TABBABLE = "a[href], button:enabled, input:enabled, textarea, summary, [tabindex='0']";

/** While the widget covers the site, Tab goes round inside it. */
function wrapFocus(event) {
  if (event.key !== "Tab" || !modal || event.target.closest("dialog")) return;
  const stops = [...document.querySelectorAll(TABBABLE)].filter((each) => each.checkVisibility() && !each.closest("[inert]"));
  if (event.shiftKey) stops.reverse();
  if (event.target !== stops.at(-1) && event.target !== document.body) return;
  event.preventDefault();
  stops[0].focus();
}

if (embedded) {
  // Opening the widget again gives the focus to its frame as a whole.
  addEventListener("focus", () => document.activeElement === document.body && focusInput());
  addEventListener("keydown", wrapFocus);
  byId("close").addEventListener("click", () => tellHost({ close: true }));
}
