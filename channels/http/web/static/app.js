// Starts the page, and shows what its address names.

import "./embed.js";
import "./features.js";
import { showAccount } from "./account.js";
import { me } from "./api.js";
import { startComposer } from "./composer.js";
import { ask, askOrDraft, catchUp, openConversation } from "./conversation.js";
import { byId, failureView, h } from "./dom.js";
import { operatorForm, passGate } from "./gate.js";
import { pages } from "./hooks.js";
import { conversationIn, currentPath, go, setTitle, startRoutes } from "./routes.js";
import { listConversations, listPages, markCurrent, setDrawer } from "./sidebar.js";
import { embedded, hearTabs, tellHost } from "./state.js";
import { clearThread } from "./thread.js";

let visit = new AbortController();

async function showPage(page, rest, signal) {
  const [heading, container] = [h("h2", { tabindex: "-1" }, page.title), h("div")];
  clearThread();
  byId("page").replaceChildren(heading, container);
  heading.focus();
  if (page.operator && !me.operator) return container.append(operatorForm());
  try {
    await page.show(container, { me, signal, rest });
  } catch (error) {
    if (!signal.aborted) container.replaceChildren(failureView(error.message, () => go(currentPath())));
  }
}

function showPath(path) {
  visit.abort();
  visit = new AbortController();
  const [first, ...rest] = path.split("/");
  const page = pages.find((each) => each.path === first);
  byId("page").hidden = !page;
  byId("composer").hidden = Boolean(page);
  setTitle(page?.title);
  setDrawer(false);
  markCurrent();
  if (page) showPage(page, rest.join("/"), visit.signal);
  else openConversation(conversationIn(path), visit.signal);
}

function refresh() {
  if (document.hidden) return;
  listConversations();
  catchUp();
}

addEventListener("keydown", ({ key, target, isComposing }) => {
  if (key === "Escape" && !isComposing && !target.closest("dialog") && !setDrawer(false)) tellHost({ close: true });
});

await passGate();
document.body.classList.add("admitted");
showAccount();
startComposer(ask);
listPages(embedded ? [] : pages.filter((page) => (!page.operator || me.operator) && (page.offered?.(me) ?? true)));
startRoutes(showPath);
listConversations();
for (const button of document.querySelectorAll("[data-new]")) button.addEventListener("click", () => go(""));
for (const button of document.querySelectorAll("[data-ask]")) {
  button.addEventListener("click", () => ask(button.textContent));
}
addEventListener("ask", ({ detail }) => askOrDraft(detail));
hearTabs((news) => "changed" in news && refresh());
for (const event of ["visibilitychange", "focus", "online", "posted"]) addEventListener(event, refresh);
