// Under an answer: the figures that the data does not bear out, and where the rest came from.

import { h } from "./dom.js";
import { answerFooters, eventHandlers, partViews } from "./hooks.js";

const counted = (rows) => `${rows.toLocaleString()} ${rows === 1 ? "row" : "rows"}`;
const distinct = (values) => [...new Set(values)];

function when(instant) {
  const moment = new Date(instant);
  const today = moment.toDateString() === new Date().toDateString();
  return moment.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "short" });
}

function sourceView({ sql, reads, filters, definitions, notes, table }) {
  const fact = (name, values) => values.length && [h("dt", {}, name), ...values.map((value) => h("dd", { dir: "auto" }, value))];
  const facts = [
    fact("Read", reads.map(({ resource, rows, readAt }) => `${resource}: ${counted(rows)}, ${when(readAt)}`)),
    fact("Definitions", definitions),
    fact("Filters", filters),
    fact("Notes", notes),
  ];
  return h(
    "section",
    { class: "source" },
    h("dl", {}, ...facts.flat()),
    sql && h("pre", { dir: "ltr" }, h("code", {}, sql)),
    table && partViews.table({ ...table, title: "Result", note: "" }),
  );
}

function sourcesView(sources) {
  const reads = sources.flatMap((source) => source.reads);
  const tables = Object.entries(Object.groupBy(reads, (read) => read.resource))
    .map(([name, same]) => `${name} (${counted(Math.max(...same.map((read) => read.rows)))})`)
    .join(", ");
  const definitions = distinct(sources.flatMap((source) => source.definitions)).join(", ");
  const oldest = Math.min(...reads.map((read) => Date.parse(read.readAt)));
  const filters = distinct(sources.flatMap((source) => source.filters)).length;
  const line = [
    definitions ? `${definitions} from ${tables}` : tables,
    filters && `${filters} ${filters === 1 ? "filter" : "filters"}`,
    `read ${when(oldest)}`,
  ];
  const fill = () => view.children.length === 1 && view.append(...sources.map(sourceView));
  const view = h("details", { class: "sources", toggle: fill }, h("summary", {}, `Sources: ${line.filter(Boolean).join(" · ")}`));
  return view;
}

/** Underlines each figure where it stands in the prose, but not as a part of a longer number. */
function mark(answer, figures) {
  const spellings = figures.toSorted((a, b) => b.length - a.length).map((figure) => figure.replace(/[$^.*+?()[\]{}|\\/]/g, "\\$&"));
  const pattern = new RegExp(`(?<![\\p{N}A-Za-z]|\\p{N}[.,:/-])(${spellings.join("|")})(?![.,:/-]?\\p{N})`, "u");
  for (const prose of answer.querySelectorAll(".prose")) {
    const walker = document.createTreeWalker(prose, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    for (const node of nodes) {
      const marked = (text, n) => (n % 2 ? h("mark", { title: "Not confirmed by the data" }, text) : text);
      if (pattern.test(node.data)) node.replaceWith(...node.data.split(pattern).map(marked));
    }
  }
}

// A longer list would push the answer itself off a phone's screen.
const LISTED = 8;

export function evidenceView({ sources, unconfirmed }) {
  const figures = unconfirmed.slice(0, LISTED).flatMap((figure, n) => [n && "; ", h("bdi", {}, figure)]);
  if (unconfirmed.length > LISTED) figures.push(`; and ${unconfirmed.length - LISTED} more`);
  return h(
    "div",
    { class: "evidence" },
    unconfirmed.length && h("p", { class: "unconfirmed", role: "status" }, "⚠ Not confirmed by the data: ", ...figures),
    sources.length && sourcesView(sources),
  );
}

const live = new WeakMap();

// The page draws the footers as it handles `final`, so this one is put above them afterwards.
eventHandlers.push({ final: (data, answer) => live.get(answer.element)?.(data) });

answerFooters.push(({ element, parts }) => {
  const place = h("div", { hidden: true });
  function show(evidence) {
    if (evidence.unconfirmed.length) mark(element, evidence.unconfirmed);
    place.hidden = !(evidence.unconfirmed.length || evidence.sources.length);
    place.replaceChildren(evidenceView(evidence));
  }
  const stored = parts.find((part) => part.type === "evidence");
  if (stored) show(stored);
  else live.set(element, show);
  return place;
});
