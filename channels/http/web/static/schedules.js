// Tasks and watches: their page, their posts in a conversation, and the mark on one that has not been read.

import { json, me, request } from "./api.js";
import { announce, confirmed, h, icon } from "./dom.js";
import { conversationMarkers, pages, partViews } from "./hooks.js";
import { addressOf, conversationPath, currentPath, goOnClick } from "./routes.js";

const CLOCK = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2";
const POLL_MS = 5000;
const SHOWN_RUNS = 5;
const KINDS = { task: "Task", watch: "Watch" };
const STATES = { paused: "Paused", stopped: "Stopped by the operator" };
const OUTCOMES = { posted: "Posted", empty: "Nothing new", failed: "Failed", waiting: "Waiting" };

const timeOf = (moment) => new Date(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const linkTo = (path, ...children) => h("a", { href: addressOf(path), click: goOnClick(path) }, ...children);
const button = (label, name, click) => h("button", { type: "button", class: "button small", "aria-label": `${label} ${name}`, click }, label);

partViews.scheduled = ({ kind, name }) =>
  h("div", { class: "scheduled" }, icon(CLOCK), `${KINDS[kind]}: `, linkTo("schedules", h("bdi", {}, name)));

conversationMarkers.push((link, { conversationId, unread }) => {
  if (unread && currentPath() !== conversationPath(conversationId)) {
    link.append(h("i", { class: "unread", role: "img", "aria-label": "Unread" }));
    link.addEventListener("click", () => link.querySelector(".unread")?.remove());
  }
});

let lastUnread = "[]";
setInterval(async () => {
  if (!me.schedules || document.hidden) return;
  const found = await json("/unread", { expectRefusal: true }).catch(() => null);
  if (!found) return;
  const open = found.conversations.some(({ conversationId }) => currentPath() === conversationPath(conversationId));
  if (open || lastUnread !== JSON.stringify(found.conversations)) dispatchEvent(new Event("posted"));
  lastUnread = JSON.stringify(found.conversations);
}, POLL_MS);

function editor(schedule, save, cancel) {
  const field = (label, tag, name, attributes) => {
    const input = h(tag, { name, dir: "auto", required: "required", ...attributes });
    input.value = schedule[name];
    return h("label", {}, label, input);
  };
  const timing = () =>
    schedule.cron
      ? field("Cron: minute, hour, day, month, weekday", "input", "cron", { dir: "ltr" })
      : field("Date and time", "input", "at", { type: "datetime-local", step: "any" });
  const fields =
    schedule.kind === "watch"
      ? [field("Query", "textarea", "sql", { rows: "4", dir: "ltr", spellcheck: "false" })]
      : [field("Request", "textarea", "prompt", { rows: "3" }), timing(), field("Time zone", "input", "timezone")];
  const submit = (event) => {
    event.preventDefault();
    save(Object.fromEntries(new FormData(event.target)));
  };
  const actions = h("footer", {}, h("button", { class: "button small primary" }, "Save"), button("Cancel", "the change", cancel));
  return h("form", { submit }, field("Name", "input", "name", { maxlength: "80" }), ...fields, actions);
}

function runsView(runs) {
  const line = ({ startedAt, outcome, reason }) => h("li", { dir: "auto" }, `${timeOf(startedAt)}: ${OUTCOMES[outcome]}. ${reason}`);
  const summary = h("summary", {}, `Last run: ${OUTCOMES[runs[0].outcome].toLowerCase()}`);
  return h("details", {}, summary, h("ul", {}, ...runs.slice(0, SHOWN_RUNS).map(line)));
}

function scheduleView(schedule, onDeleted) {
  const { id, name, kind, state } = schedule;
  const problem = h("p", { class: "problem", role: "alert", hidden: "hidden" });
  const showProblem = ({ message }) => Object.assign(problem, { textContent: message, hidden: false });

  function redraw(now) {
    const view = scheduleView(now, onDeleted);
    element.replaceWith(view);
    view.querySelector("button").focus();
  }

  const save = (body) => json(`/schedules/${id}`, { method: "PATCH", body }).then(redraw, showProblem);

  function edit() {
    element.replaceChildren(editor(schedule, save, () => redraw(schedule)), problem);
    element.querySelector("input").focus();
  }

  async function remove() {
    const warning = h("span", {}, "“", h("bdi", {}, name), "” will not run again. What it has posted stays.");
    if (!(await confirmed(`Delete this ${kind}?`, warning, "Delete"))) return;
    try {
      await request(`/schedules/${id}`, { method: "DELETE" });
    } catch (error) {
      if (error.status !== 404) return showProblem(error);
    }
    element.remove();
    announce(`The ${kind} was deleted.`);
    onDeleted();
  }

  const next = kind === "task" && schedule.nextRunAt && ` · Next: ${timeOf(schedule.nextRunAt)}, your time`;
  const changes = [
    button(state === "active" ? "Pause" : "Resume", name, () => save({ paused: state === "active" })),
    button("Change", name, edit),
  ];
  const element = h(
    "section",
    { class: "schedule", "data-state": state },
    h("h3", {}, h("bdi", {}, name), h("small", {}, [KINDS[kind], STATES[state]].filter(Boolean).join(" · "))),
    kind === "watch" ? h("code", {}, schedule.sql) : h("p", { dir: "auto" }, schedule.prompt),
    h("p", { class: "muted" }, schedule.when, next, " · ", linkTo(conversationPath(schedule.conversationId), "Its conversation")),
    schedule.reason && h("p", { class: "problem", dir: "auto" }, schedule.reason),
    schedule.runs.length > 0 && runsView(schedule.runs),
    h("footer", {}, ...(state === "stopped" ? [] : changes), button("Delete", name, remove)),
    problem,
  );
  return element;
}

pages.push({
  path: "schedules",
  title: "Schedules",
  icon: CLOCK,
  offered: (me) => me.schedules,

  async show(container, { signal }) {
    const { schedules } = await json("/schedules", { signal });
    const hint = "You have no tasks or watches. Ask for one, as in “Send me this every Monday” or “Tell me when a ticket becomes urgent”.";
    const none = h("p", { class: "muted", tabindex: "-1", hidden: schedules.length > 0 && "hidden" }, hint);
    function onDeleted() {
      none.hidden = Boolean(container.querySelector(".schedule"));
      (container.querySelector("button") ?? none).focus();
    }
    container.append(...schedules.map((each) => scheduleView(each, onDeleted)), none);
  },
});
