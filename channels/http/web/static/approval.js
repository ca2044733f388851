// A change set's card. It shows the stored set, so it is the same while a turn runs, after a reload and in the log.

import { json, request } from "./api.js";
import { announce, h, pause } from "./dom.js";
import { eventHandlers, partViews } from "./hooks.js";

const SIDES = { update: ["before", "after"], delete: ["before"] };
const HEADINGS = { before: "Before", after: "After" };
const POLL_MS = { proposed: 3000, applying: 1000 };
const STAGES = ["proposed", "applying"];
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const progressOf = ({ state, counts }) =>
  STAGES.includes(state) ? STAGES.indexOf(state) + Object.values(counts).reduce((a, b) => a + b, 0) : Infinity;

function value(field, side) {
  const [shown, tag] = [field[side], side === "before" ? "del" : "ins"];
  if (!field[`${side}Text`] && (shown === null || shown === "")) return h("em", {}, "empty");
  return h(tag, { dir: "auto" }, field[`${side}Text`] || (typeof shown === "string" ? shown : JSON.stringify(shown)));
}

function fieldRow(field, sides) {
  const marked = field.passages.map(([kind, text]) => (kind === "=" ? text : h(kind === "-" ? "del" : "ins", {}, text)));
  const cells = marked.length
    ? [h("td", { colspan: sides.length, dir: "auto" }, ...marked)]
    : sides.map((side) => h("td", {}, value(field, side)));
  return h("tr", {}, h("th", { scope: "row" }, field.label), ...cells);
}

function changeView({ action, subject, fields, notes, outcome, verdict }) {
  const sides = SIDES[action] ?? ["after"];
  const heading = h("tr", {}, ...["Field", ...sides.map((side) => HEADINGS[side])].map((text) => h("th", {}, text)));
  const rows = fields.map((field) => fieldRow(field, sides));
  return h(
    "div",
    { class: "change", "data-result": outcome },
    h("h3", {}, h("bdi", {}, `${capitalized(action)} ${subject}`)),
    ...notes.map(noteView),
    rows.length > 0 && h("table", {}, h("thead", {}, heading), h("tbody", {}, ...rows)),
    verdict && h("p", { class: "verdict", dir: "auto" }, verdict),
  );
}

const noteView = (text) => h("p", { class: "aside", dir: "auto" }, text);

function deadlineText({ deadline }) {
  return `Decide by ${new Date(deadline).toLocaleTimeString([], { hour: "numeric", minute: "2-digit" })}.`;
}

export class ChangeCard {
  #body = h("div");
  #status = h("span", { role: "status" });
  #actions = h("div", { class: "actions" });
  #drawn = {};
  #card;
  #polling = false;
  #id;
  #say;
  element = h(
    "section",
    { class: "card approval", tabindex: "-1", "aria-label": "Changes" },
    this.#body,
    h("footer", {}, this.#actions, this.#status),
  );

  /** `say(text)` sends a message for the person. */
  constructor(id, say) {
    [this.#id, this.#say] = [id, say];
  }

  /** What a replayed stream says may be older than what is on screen. */
  show(card) {
    if (this.#card && progressOf(card) < progressOf(this.#card)) return this;
    this.#card = card;
    const clean = card.state === "done" && Object.keys(card.counts).join() === "saved";
    Object.assign(this.element.dataset, { state: card.state, clean });
    this.#status.textContent = card.state === "proposed" ? deadlineText(card) : card.status;
    // Only what changed is drawn again, so that a selection and the focus stay.
    this.#draw(this.#body, [card.state, card.changes, card.counts], () => this.#content(card));
    this.#draw(this.#actions, [card.state], () => this.#buttons(card));
    this.#poll();
    return this;
  }

  async refresh() {
    try {
      this.show(await json(`/changes/${this.#id}`));
    } catch (error) {
      this.#status.textContent = error.status === 404 ? "This change is no longer in the log." : error.message;
      if (error.status === 404) this.#card = { state: "gone" };
      this.#poll();
    }
  }

  #draw(element, inputs, build) {
    const [name, key] = [element.className, JSON.stringify(inputs)];
    if (this.#drawn[name] !== key) element.replaceChildren(...build().filter(Boolean));
    this.#drawn[name] = key;
  }

  #content({ state, summary, total, counts, changes = [], notes = [] }) {
    const done = Object.values(counts).reduce((a, b) => a + b, 0);
    const sample = changes.length && changes.length < total ? `. ${changes.length} are shown here.` : "";
    return [
      state === "proposed" && h("p", { class: "eyebrow" }, "Needs your approval"),
      (total > 1 || !changes.length) && h("p", { class: "summary" }, summary + sample),
      ...changes.map(changeView),
      notes.length > 0 && h("div", { class: "change notes" }, ...notes.map(noteView)),
      state === "applying" && total > 1 && h("progress", { max: total, value: `${done}`, "aria-label": "Saved so far" }),
    ];
  }

  #buttons({ state, total, counts, changes = [], undoable, csvUrl, mine = true }) {
    const button = (label, style, action) => h("button", { class: `button ${style}`, click: action }, label);
    const post = (path, body) => () => this.#post(path, body);
    const count = total - (counts.skipped ?? 0);
    const style = changes.some(({ action }) => action === "delete") ? "danger" : "primary";
    const decision = [
      button(count > 1 ? `Approve all ${count.toLocaleString("en")}` : "Approve", style, post(`/approvals/${this.#id}`, { approved: true })),
      button("Reject", "", post(`/approvals/${this.#id}`, { approved: false })),
    ];
    return [
      ...(mine && state === "proposed" ? decision : []),
      mine && state === "applying" && total > 1 && button("Stop saving", "", post(`/changes/${this.#id}/stop`, {})),
      mine && undoable && button("Undo", "", () => this.#say(`undo ${this.#id}`)),
      csvUrl && total > 1 && button("Download all as CSV", "quiet", () => this.#download(csvUrl)),
    ];
  }

  async #post(path, body) {
    const buttons = [...this.#actions.children];
    // The focus would be lost with the button.
    this.element.focus({ preventScroll: true });
    for (const button of buttons) button.disabled = true;
    try {
      // A decision must arrive even if the tab is closed in the same moment.
      await request(path, { body, keepalive: true });
    } catch (error) {
      for (const button of buttons) button.disabled = false;
      if (error.status !== 404) return void (this.#status.textContent = error.message);
    }
    await this.refresh();
  }

  async #download(path) {
    try {
      const href = URL.createObjectURL(await (await request(path)).blob());
      h("a", { href, download: `changes-${this.#id}.csv` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      this.#status.textContent = error.message;
    }
  }

  async #poll() {
    const wait = this.#card ? POLL_MS[this.#card.state] : POLL_MS.proposed;
    if (this.#polling || !wait) return;
    this.#polling = true;
    await pause(wait);
    this.#polling = false;
    if (this.element.isConnected) this.refresh();
  }
}

function cardIn(id) {
  const say = (text) => card.element.dispatchEvent(new CustomEvent("ask", { bubbles: true, detail: text }));
  const card = new ChangeCard(id, say);
  return card;
}

partViews.change_set = ({ id }) => {
  const card = cardIn(id);
  card.refresh();
  return card.element;
};

// For each running answer, its cards by id.
const cardsOf = new WeakMap();

function place({ changeSet }, answer) {
  const cards = cardsOf.get(answer) ?? cardsOf.set(answer, new Map()).get(answer);
  if (!cards.has(changeSet.id)) answer.place(cards.set(changeSet.id, cardIn(changeSet.id)).get(changeSet.id).element);
  cards.get(changeSet.id).show(changeSet);
}

eventHandlers.push({
  change_set: place,

  pending_approval(data, answer) {
    place(data, answer);
    answer.status("");
    // A screen reader may hold back whatever is marked busy.
    answer.element.ariaBusy = null;
    announce(`Approval needed: ${data.changes.map(({ action, subject }) => `${action} ${subject}`).join("; ")}`);
  },

  approval_settled({ approvalId }, answer) {
    cardsOf.get(answer).get(approvalId).refresh();
  },
});
