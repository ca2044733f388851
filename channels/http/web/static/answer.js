import { Approval } from "./approval.js";
import { chartView } from "./chart.js";
import { announce, h } from "./dom.js";
import { Markdown } from "./markdown.js";
import { tableView } from "./table.js";

const visualView = (payload) => (payload.type === "table" ? tableView(payload) : chartView(payload));
const readable = (name) => name.replaceAll("_", " ");

export const questionView = (text) => h("article", { class: "question", dir: "auto", "aria-label": "You" }, text);

/** An answer from an earlier turn. */
export function storedAnswerView(text, visuals) {
  const prose = text && new Markdown().add(text).flush().element;
  return h("article", { class: "answer", "aria-label": "Assistant" }, ...visuals.map(visualView), prose);
}

/** The tool calls of one answer, folded into one line. */
class Activity {
  #summary = h("summary");
  #list = h("ol");
  #running = [];
  element = h("details", { class: "activity" }, this.#summary, this.#list);

  called({ name, args }) {
    const item = h("li", {}, h("strong", {}, name), h("code", {}, JSON.stringify(args)));
    this.#running.push({ name, item });
    this.#list.append(item);
    const count = this.#list.children.length;
    this.#summary.textContent = `Used ${count} ${count === 1 ? "tool" : "tools"}`;
  }

  returned({ name, result }) {
    const position = this.#running.findIndex((call) => call.name === name);
    if (position < 0) return;
    const [{ item }] = this.#running.splice(position, 1);
    if (result?.error === true) item.append(h("span", { class: "failed" }, String(result.content)));
  }
}

/** An answer as it streams in. Each public method is named after the event that it shows. */
export class Answer {
  #progress = h("p", { class: "progress" }, "Thinking");
  #approvals = new Map();
  #activity = null;
  #prose = null;
  element = h("article", { class: "answer", "aria-label": "Assistant", "aria-busy": "true" }, this.#progress);

  token({ text }) {
    if (!this.#prose) {
      const prose = new Markdown();
      this.#place(prose.element);
      this.#prose = prose;
    }
    this.#prose.add(text);
    this.status({ text: "" });
  }

  tool_call(call) {
    if (!this.#activity) this.element.prepend((this.#activity = new Activity()).element);
    this.#activity.called(call);
    this.status({ text: `Running ${readable(call.name)}` });
  }

  tool_result(result) {
    this.#activity?.returned(result);
    this.status({ text: "Thinking" });
  }

  render({ payload }) {
    this.#place(visualView(payload));
  }

  status({ text }) {
    if (this.#progress.textContent !== text) this.#progress.textContent = text;
  }

  pending_approval(request) {
    const approval = new Approval(request);
    this.#approvals.set(request.approvalId, approval);
    this.#place(approval.element);
    this.status({ text: "" });
    // A screen reader may hold back whatever is marked busy.
    this.element.ariaBusy = null;
  }

  approval_settled({ approvalId, outcome }) {
    this.#approvals.get(approvalId).settle(outcome);
  }

  offline() {
    this.status({ text: "Reconnecting" });
  }

  online() {
    this.status({ text: "Thinking" });
  }

  final() {
    this.#end();
    announce([...this.element.querySelectorAll(".prose")].map((prose) => prose.textContent).join(" "));
  }

  error({ code, message }) {
    this.#place(h("p", { class: code === "CANCELLED" ? "stopped" : "problem" }, message));
    this.#end();
    announce(message);
  }

  #place(element) {
    this.#prose?.flush();
    this.#prose = null;
    this.#progress.before(element);
  }

  #end() {
    this.#prose?.flush();
    this.#progress.remove();
    this.element.ariaBusy = null;
  }
}
