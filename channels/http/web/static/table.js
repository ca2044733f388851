import { json, request } from "./api.js";
import { h } from "./dom.js";
import { partViews } from "./hooks.js";
import { conversationIn, currentPath } from "./routes.js";

// Rows are added as the reader scrolls, since laying out hundreds at once would stall the page.
const ROWS_AT_ONCE = 30;
const EXPIRED = "The other rows are no longer kept. Ask for the table again to sort or download all of them.";
const ISO_DATE = /^\d{4}-\d\d-\d\d(T.*(Z|[+-]\d\d:\d\d))?$/;
const collator = new Intl.Collator(undefined, { numeric: true });
const plainNumber = new Intl.NumberFormat(undefined, { maximumFractionDigits: 4 });
const ungrouped = new Intl.NumberFormat(undefined, { maximumFractionDigits: 15, useGrouping: false });
const smallNumber = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 4 });
const number = (value) => (Math.abs(value) < 1 ? smallNumber : plainNumber).format(value);

function moneyFormatter({ currency, currencyKey }) {
  const formats = new Map();
  return (value, row) => {
    const code = String(row[currencyKey] || currency).toUpperCase();
    // An amount below one cent must not read as free.
    if (!/^([A-Z]{3})?$/.test(code) || (value && Math.abs(value) < 0.01)) return `${code} ${number(value)}`.trim();
    const options = code ? { style: "currency", currency: code } : { minimumFractionDigits: 2 };
    if (!formats.has(code)) formats.set(code, new Intl.NumberFormat(undefined, options));
    return formats.get(code).format(value);
  };
}

function dateFormatter({ timeZone, dates }) {
  const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });
  const timeStyle = dates === "day" ? undefined : "short";
  const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle, timeZone });
  return (value) => {
    if (!ISO_DATE.test(value) || isNaN(new Date(value))) return value;
    // A date without a time is stored as midnight UTC, and is the same day in every zone.
    const isDay = value.length === 10 || (dates !== "instant" && /T00:00(:00(\.0+)?)?Z$/.test(value));
    return (isDay ? day : moment).format(new Date(value));
  };
}

function formatter(format = {}) {
  const figure = { money: moneyFormatter(format), number: format.plain ? ungrouped.format : number }[format.kind] ?? String;
  const text = format.kind === "date" ? dateFormatter(format) : String;
  return function show(value, row) {
    if (value === null || value === undefined) return "";
    if (Array.isArray(value)) return value.map((each) => show(each, row)).join(", ");
    if (typeof value === "boolean") return value ? "Yes" : "No";
    if (typeof value === "object") return JSON.stringify(value);
    return typeof value === "number" ? figure(value, row) : text(value);
  };
}

/** Empty cells go last in either direction. */
function comparing({ key, kind }, direction) {
  const text = (value) => (typeof value === "object" ? JSON.stringify(value) : value);
  const size = (value) => (typeof value === "number" ? value : kind === "date" ? Date.parse(value) : NaN);
  return ({ [key]: a = null }, { [key]: b = null }) => {
    if (a === null || b === null) return (a === null) - (b === null);
    const difference = size(a) - size(b);
    return direction * (isNaN(difference) ? collator.compare(text(a), text(b)) : difference);
  };
}

// A plain link could not carry the access token or the visitor's.
function downloadButton(url, extension, title, complain) {
  const button = h("button", { class: "button small", click: download }, `Download ${extension.toUpperCase()}`);
  async function download() {
    const query = new URLSearchParams({ conversationId: conversationIn(currentPath()) ?? "" });
    try {
      const href = URL.createObjectURL(await (await request(`${url}?${query}`)).blob());
      h("a", { href, download: `${title || "table"}.${extension}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      complain("");
    } catch (error) {
      if (error.status === 404) Object.assign(button, { disabled: true, textContent: `${extension.toUpperCase()} expired` });
      complain(error.status === 404 ? EXPIRED : error.message);
    }
  }
  return button;
}

function rowCount({ rows, totalRows }) {
  if (totalRows <= rows.length) return `${number(totalRows)} ${totalRows === 1 ? "row" : "rows"}`;
  return `First ${number(rows.length)} of ${number(totalRows)} rows`;
}

function tableView(payload) {
  const columns = payload.columns.map((column) => {
    const format = payload.formats[column.key];
    return { ...column, kind: format?.kind, show: formatter(format) };
  });
  let { rows } = payload;
  let asked;
  const problem = h("p", { class: "notice", role: "alert", hidden: true });
  const complain = (text) => void Object.assign(problem, { textContent: text, hidden: !text });
  const body = h("tbody");
  const more = h("button", { class: "button quiet", click: addRows }, "Show more rows");

  function addRows() {
    for (const row of rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
      const cells = columns.map(({ key, kind, show }) => h("td", { class: kind }, h("span", { dir: "auto" }, show(row[key], row))));
      body.append(h("tr", {}, ...cells));
    }
    more.hidden = body.rows.length === rows.length;
  }

  /** The agent sorts a table of which only the first rows are here. */
  async function inOrder(column, order) {
    if (payload.totalRows <= rows.length) return rows.toSorted(comparing(column, order === "ascending" ? 1 : -1));
    const query = new URLSearchParams({ sort: column.key, order, limit: rows.length });
    return (await json(`${payload.csvUrl}/rows?${query}`)).rows;
  }

  async function sort(column, header) {
    const order = asked?.column === column && asked.order === "ascending" ? "descending" : "ascending";
    const mine = (asked = { column, order });
    const sorted = await inOrder(column, order).catch((error) => complain(error.status === 404 ? EXPIRED : error.message));
    if (!sorted || asked !== mine) return;
    complain("");
    for (const other of headers) other.ariaSort = other === header ? order : null;
    rows = sorted;
    body.replaceChildren();
    addRows();
    frame.scrollTop = 0;
  }

  const headers = columns.map((column, n) =>
    h("th", { scope: "col", class: column.kind }, h("button", { dir: "auto", click: () => sort(column, headers[n]) }, column.label)),
  );
  const title = payload.title || "Table";
  const table = h("table", { "aria-rowcount": rows.length + 1 }, h("thead", {}, h("tr", {}, ...headers)), body);
  const frame = h("div", { class: "rows", tabindex: "0", role: "group", "aria-label": title }, table, more);
  frame.addEventListener("scroll", () => frame.scrollHeight - frame.scrollTop < frame.clientHeight * 2 && addRows());
  addRows();
  const downloads = ["csv", "xlsx"].map(
    (kind) => payload[`${kind}Url`] && downloadButton(payload[`${kind}Url`], kind, payload.title, complain),
  );
  const caption = h("div", {}, h("strong", { dir: "auto" }, title), h("span", {}, rowCount(payload)));
  return h(
    "figure",
    { class: "card table" },
    h("figcaption", {}, caption, h("div", { class: "downloads" }, ...downloads)),
    payload.note && h("p", { class: "notice", dir: "auto" }, payload.note),
    problem,
    frame,
  );
}

partViews.table = tableView;
