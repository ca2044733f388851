// The log: the person's own change sets, or everyone's for the operator.

import { json } from "./api.js";
import { ChangeCard } from "./approval.js";
import { h } from "./dom.js";
import { pages } from "./hooks.js";
import { conversationPath, go } from "./routes.js";

/** An undo is asked for like any change, so it takes place in a conversation. */
function askInNewConversation(text) {
  go(conversationPath(null));
  document.body.dispatchEvent(new CustomEvent("ask", { bubbles: true, detail: text }));
}

function entryView(set) {
  const when = new Date(set.createdAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const status = set.state === "proposed" ? "Waiting for approval." : set.status;
  const entry = h(
    "details",
    { class: "logged", toggle: () => entry.children.length === 1 && entry.append(cardOf(set)) },
    h(
      "summary",
      {},
      h("strong", {}, set.summary),
      h("span", {}, status),
      h("small", { class: "muted" }, `${when} · `, h("bdi", {}, set.who.name || set.who.id), ` on ${set.who.channel} · ${set.id}`),
    ),
  );
  return entry;
}

const cardOf = (set) => new ChangeCard(set.id, askInNewConversation).show(set).element;

pages.push({
  path: "changes",
  title: "Changes",
  icon: "M4 12a8 8 0 1 0 3-6.2M4 4v4h4M12 8v4l3 2",
  offered: (me) => me.kind !== "visitor",

  async show(container, { signal }) {
    const list = h("div", { class: "log" });
    let cursor = "";
    async function more() {
      const page = await json(`/changes?limit=25${cursor && `&cursor=${cursor}`}`, { signal });
      list.append(...page.changeSets.map(entryView));
      cursor = page.nextCursor;
      older.hidden = !cursor;
    }
    const older = h("button", { class: "button", click: () => more().catch(({ message }) => (older.textContent = message)) }, "Show older");
    await more();
    container.append(list.children.length ? list : h("p", { class: "muted" }, "Nothing has been changed yet."), older);
  },
});
