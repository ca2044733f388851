import { announce, h } from "./dom.js";
import { answerFooters, eventHandlers, partViews } from "./hooks.js";
import { Markdown } from "./markdown.js";
import { embedded } from "./state.js";

const readable = (name) => name.replaceAll("_", " ");
const partView = (part) => partViews[part.type]?.(part);

partViews.text = ({ text }) => new Markdown().add(text).flush().element;
partViews.quote = ({ text }) => h("blockquote", { dir: "auto" }, text);

export function questionView(parts) {
  const views = parts.map((part) => (part.type === "text" ? h("p", { dir: "auto" }, part.text) : partView(part)));
  return h("article", { class: "question", "aria-label": "You" }, ...views);
}

function addFooters(answer) {
  answer.element.append(...answerFooters.map((footer) => footer(answer)).filter(Boolean));
}

/** An answer from an earlier turn. */
export function storedAnswerView({ parts, turnId }, conversationId) {
  const element = h("article", { class: "answer", "aria-label": "Assistant" }, ...parts.map(partView));
  addFooters({ element, turnId, conversationId, parts });
  return element;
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

/** An answer as it streams in. */
export class Answer {
  #progress = h("p", { class: "progress" }, "Thinking");
  #activity = null;
  #prose = null;
  element = h("article", { class: "answer", "aria-label": "Assistant", "aria-busy": "true" }, this.#progress);
  /** Known once the agent has the question. */
  turnId = null;
  /** The payloads of its `render` events. */
  parts = [];

  constructor(conversationId) {
    this.conversationId = conversationId;
  }

  handle(event, data) {
    for (const handlers of [this.#own, ...eventHandlers]) handlers[event]?.(data, this);
  }

  /** Adds an element after all that has been shown so far. */
  place(element) {
    this.#prose?.flush();
    this.#prose = null;
    if (this.#progress.parentNode) this.#progress.before(element);
    else this.element.append(element);
  }

  /** Sets the line that says what is going on. An empty text hides it. */
  status(text) {
    if (this.#progress.textContent !== text) this.#progress.textContent = text;
  }

  #own = {
    token: ({ text, retracts }) => {
      if (retracts) return this.#prose?.retract(retracts);
      if (!this.#prose) {
        const prose = new Markdown();
        this.place(prose.element);
        this.#prose = prose;
      }
      this.#prose.add(text);
      this.status("");
    },
    tool_call: (call) => {
      // A shop's customers have no use for the agent's inner workings.
      if (embedded) return this.status("Looking that up");
      if (!this.#activity) this.element.prepend((this.#activity = new Activity()).element);
      this.#activity.called(call);
      this.status(`Running ${readable(call.name)}`);
    },
    tool_result: (result) => {
      this.#activity?.returned(result);
      this.status("Thinking");
    },
    render: ({ payload }) => {
      this.parts.push(payload);
      const view = partView(payload);
      if (view) this.place(view);
    },
    status: ({ text }) => this.status(embedded ? "Looking that up" : text),
    offline: () => this.status("Reconnecting"),
    online: () => this.status("Thinking"),
    final: () => {
      this.#end();
      announce([...this.element.querySelectorAll(".prose")].map((prose) => prose.textContent).join(" "));
      addFooters(this);
    },
    error: ({ code, message }) => {
      this.#end();
      this.place(h("p", { class: code === "CANCELLED" ? "stopped" : "problem" }, message));
      announce(message);
    },
  };

  #end() {
    this.#prose?.flush();
    this.#progress.remove();
    this.element.ariaBusy = null;
  }
}
