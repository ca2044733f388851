// The operator's page: the answers that people have rated, and what everyone uses.

import { json, request } from "./api.js";
import { failureView, h, icon } from "./dom.js";
import { evidenceView } from "./evidence.js";
import { THUMBS } from "./feedback.js";
import { pages, partViews } from "./hooks.js";

const RATINGS = { "": "All", down: "Bad answers", up: "Good answers" };
const PERIODS = { 30: "Last 30 days", 7: "Last 7 days", 90: "Last 90 days", 365: "Last 365 days" };

function saveAs(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A section that `fill(value)` draws again whenever another of the choices is picked. */
async function section(title, label, choices, chosen, fill) {
  const content = h("div", { class: "filled" });
  const options = Object.entries(choices).map(([value, text]) => Object.assign(new Option(text, value), { selected: value === chosen }));
  const select = h("select", { class: "button small", "aria-label": label, change: draw }, ...options);
  async function draw() {
    const { value } = select;
    const views = await fill(value).catch(({ message }) => [failureView(message, draw)]);
    if (value === select.value) content.replaceChildren(...views.filter(Boolean));
  }
  await draw();
  return h("section", { class: "insight", "aria-label": title }, h("div", { class: "heading" }, h("h3", {}, title), select), content);
}

function exchangeView(given) {
  const [label, outline] = THUMBS[given.rating];
  const when = new Date(given.at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const save = () => saveAs(`case-${given.turnId.slice(0, 8)}.toml`, new Blob([given.evalCase]));
  return h(
    "details",
    { class: "card rated" },
    h(
      "summary",
      {},
      h("span", { class: given.rating, role: "img", "aria-label": label }, icon(outline)),
      h(
        "span",
        {},
        h("strong", { dir: "auto" }, given.question),
        given.comment && h("q", { dir: "auto" }, given.comment),
        h("small", { class: "muted" }, `${when} · `, h("bdi", {}, given.name ? `${given.name} (${given.person})` : given.person)),
      ),
    ),
    h(
      "div",
      {},
      partViews.text({ text: given.answer }),
      evidenceView(given),
      h("p", { class: "muted" }, "As a case for ", h("code", {}, "davepi-agent eval"), ":"),
      h("pre", { dir: "ltr" }, h("code", {}, given.evalCase)),
      h("button", { class: "button small", click: save }, "Download eval case"),
    ),
  );
}

async function feedbackViews(rating, signal) {
  const list = h("div", { class: "filled" });
  let cursor = null;
  async function more() {
    const query = Object.entries({ limit: 10, rating, cursor }).filter(([, value]) => value);
    const page = await json(`/feedback?${new URLSearchParams(query)}`, { signal });
    list.append(...page.feedback.map(exchangeView));
    cursor = page.nextCursor;
    older.hidden = !cursor;
  }
  const older = h("button", { class: "button", click: () => more().catch(({ message }) => (older.textContent = message)) }, "Show older");
  await more();
  return list.children.length ? [list, older] : [h("p", { class: "muted" }, "Nothing yet. An exchange appears here when its asker presses a thumb under the answer.")];
}

async function usageViews(days, signal) {
  const { rows, renders, tokensPerPersonPerDay: limit } = await json(`/usage?days=${days}`, { signal });
  const total = (count) => rows.reduce((sum, row) => sum + count(row), 0).toLocaleString();
  const allowed = limit ? `Each person may use ${limit.toLocaleString()} tokens a day.` : "No daily limit is set.";
  const line = h("p", { role: "status" }, `Turns: ${total((row) => row.turns)}. Tokens: ${total((row) => row.inputTokens + row.outputTokens)}. ${allowed}`);
  const download = () =>
    request(`/usage/csv?days=${days}`).then(async (reply) => saveAs("usage.csv", await reply.blob()), ({ message }) => (line.textContent = message));
  const csv = rows.length && h("button", { class: "button small", click: download }, "Download CSV");
  return [h("div", { class: "heading" }, line, csv), ...renders.map((payload) => partViews[payload.type](payload))];
}

pages.push({
  path: "insights",
  title: "Feedback and usage",
  icon: "M5 20V11M12 20V4M19 20v-6",
  operator: true,
  async show(container, { signal }) {
    const sections = [
      section("Feedback", "Which ratings", RATINGS, "", (rating) => feedbackViews(rating, signal)),
      section("Usage", "Period", PERIODS, "30", (days) => usageViews(days, signal)),
    ];
    container.append(...(await Promise.all(sections)));
  },
});
