import { announce, h } from "./dom.js";
import { request } from "./api.js";

const OUTCOMES = {
  approved: "Approved",
  rejected: "Rejected. Nothing was changed.",
  timeout: "Timed out. Nothing was changed.",
  stopped: "Stopped. Nothing was changed.",
  abandoned: "The connection was lost, so nothing was changed.",
};
const SIDES = { update: ["before", "after"], delete: ["before"] };
const HEADINGS = { before: "Before", after: "After" };
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

function value(shown, side) {
  if (shown === null || shown === "") return h("em", {}, "empty");
  return h(side === "before" ? "del" : "ins", {}, typeof shown === "string" ? shown : JSON.stringify(shown));
}

function changeView({ action, subject, fields }) {
  const sides = SIDES[action] ?? ["after"];
  const heading = h("tr", {}, ...["Field", ...sides.map((side) => HEADINGS[side])].map((text) => h("th", {}, text)));
  const rows = fields.map((field) =>
    h("tr", {}, h("th", { scope: "row" }, field.field), ...sides.map((side) => h("td", {}, value(field[side], side)))),
  );
  const table = rows.length > 0 && h("table", {}, h("thead", {}, heading), h("tbody", {}, ...rows));
  return h("div", { class: "change" }, h("h3", {}, `${capitalized(action)} ${subject}`), table);
}

/** Beside the buttons, since the first changes of a long card may be out of view. */
function tally(changes) {
  const actions = changes.map(({ action }) => action);
  return [...new Set(actions)].map((one) => `${actions.filter((each) => each === one).length} to ${one}`).join(", ");
}

export class Approval {
  #status = h("span", { role: "status" });
  #heading = h("p", { class: "eyebrow" }, "Needs your approval");
  #buttons;

  constructor({ approvalId, changes }) {
    const deletes = changes.some(({ action }) => action === "delete");
    const button = (label, style, approved) =>
      h("button", { class: `button ${style}`, click: () => this.#decide(approvalId, approved) }, label);
    const yes = changes.length > 1 ? `Approve all ${changes.length}` : "Approve";
    if (changes.length > 1) this.#status.textContent = tally(changes);
    this.#buttons = [button(yes, deletes ? "danger" : "primary", true), button("Reject", "", false)];
    this.element = h(
      "section",
      { class: "card approval", tabindex: "-1", "aria-label": "Approval" },
      this.#heading,
      ...changes.map(changeView),
      h("footer", {}, ...this.#buttons, this.#status),
    );
    announce(`Approval needed: ${changes.map(({ action, subject }) => `${action} ${subject}`).join("; ")}`);
  }

  settle(outcome) {
    this.element.dataset.outcome = outcome;
    this.#heading.remove();
    this.#status.textContent = OUTCOMES[outcome];
    for (const button of this.#buttons) button.remove();
  }

  async #decide(approvalId, approved) {
    // The focus would be lost with the button.
    this.element.focus({ preventScroll: true });
    for (const button of this.#buttons) button.disabled = true;
    try {
      await request(`/approvals/${approvalId}`, { body: { approved } });
    } catch (error) {
      if (this.element.dataset.outcome) return;
      this.#status.textContent = error.message;
      for (const button of this.#buttons) button.disabled = error.status === 404;
    }
  }
}
