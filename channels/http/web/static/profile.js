// The page on which a person sees and removes what is remembered about them.

import { json, request } from "./api.js";
import { announce, h } from "./dom.js";
import { pages } from "./hooks.js";

const LEAD = "The assistant reads these notes about you in each conversation. A note that you remove is gone at once.";
const NOTHING = "Nothing is remembered about you. Say “Remember that…” in a conversation to add a note.";

async function show(container, { signal }) {
  const { notes } = await json("/memory", { signal });
  const lead = h("p", { class: "muted", tabindex: "-1" }, notes.length ? LEAD : NOTHING);
  const problem = h("p", { class: "problem", role: "alert", hidden: true });
  const list = h("ul", { class: "card notes", hidden: !notes.length }, ...notes.map(noteView));

  function noteView(note) {
    const button = h("button", { class: "button small", "aria-label": `Remove ${note}`, click: forget }, "Remove");
    const item = h("li", {}, h("span", { dir: "auto" }, note), button);
    async function forget() {
      const error = await request("/memory/forget", { body: { note } }).then(() => null, (error) => error);
      problem.hidden = !error || error.status === 404;
      if (!problem.hidden) return (problem.textContent = error.message);
      ((item.nextSibling ?? item.previousSibling)?.lastChild ?? lead).focus();
      item.remove();
      list.hidden = !list.children.length;
      if (list.hidden) lead.textContent = NOTHING;
      announce("The note was removed.");
    }
    return item;
  }

  container.append(lead, problem, list);
}

pages.push({ path: "memory", title: "Memory", icon: "M6 4h12v17l-6-4-6 4z", offered: (me) => me.memory, show });
