import { request } from "./api.js";
import { h } from "./dom.js";
import { partViews } from "./hooks.js";

// Rows are added as the reader scrolls, since laying out hundreds at once would stall the page.
const ROWS_AT_ONCE = 30;
const collator = new Intl.Collator(undefined, { numeric: true });
const plainNumber = new Intl.NumberFormat(undefined, { maximumFractionDigits: 4 });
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

function dateFormatter({ timeZone }) {
  const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });
  const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", timeZone });
  return (value) => {
    if (!/^\d{4}-\d\d-\d\dT.*(Z|[+-]\d\d:\d\d)$/.test(value) || isNaN(new Date(value))) return value;
    // A date without a time is stored as midnight UTC, and is the same day in every zone.
    return (/T00:00:00(\.0+)?Z$/.test(value) ? day : moment).format(new Date(value));
  };
}

function formatter(format = {}) {
  const figure = { money: moneyFormatter(format), number }[format.kind] ?? String;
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
function comparing(key, direction) {
  const text = (value) => (typeof value === "object" ? JSON.stringify(value) : value);
  return ({ [key]: a = null }, { [key]: b = null }) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(text(a), text(b)));
  };
}

// A plain link could not carry the access token or the visitor's.
async function download({ csvUrl, title }, status) {
  try {
    const href = URL.createObjectURL(await (await request(csvUrl)).blob());
    h("a", { href, download: `${title || "table"}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    status.textContent = error.message;
  }
}

function rowCount({ rows, totalRows }) {
  if (totalRows <= rows.length) return `${number(totalRows)} ${totalRows === 1 ? "row" : "rows"}`;
  return `First ${number(rows.length)} of ${number(totalRows)} rows. Sorting covers only these; the CSV has them all.`;
}

function tableView(payload) {
  const columns = payload.columns.map((column) => {
    const format = payload.formats[column.key];
    return { ...column, kind: format?.kind, show: formatter(format) };
  });
  const rows = [...payload.rows];
  const body = h("tbody");
  const more = h("button", { class: "button quiet", click: addRows }, "Show more rows");

  function addRows() {
    for (const row of rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
      const cells = columns.map(({ key, kind, show }) => h("td", { class: kind }, h("span", {}, show(row[key], row))));
      body.append(h("tr", {}, ...cells));
    }
    more.hidden = body.rows.length === rows.length;
  }

  function sort(key, header) {
    const ascending = header.ariaSort !== "ascending";
    for (const other of headers) other.ariaSort = null;
    header.ariaSort = ascending ? "ascending" : "descending";
    rows.sort(comparing(key, ascending ? 1 : -1));
    body.replaceChildren();
    addRows();
    frame.scrollTop = 0;
  }

  const headers = columns.map(({ key, kind, label }, n) =>
    h("th", { scope: "col", class: kind }, h("button", { click: () => sort(key, headers[n]) }, label)),
  );
  const title = payload.title || "Table";
  const table = h("table", { "aria-rowcount": rows.length + 1 }, h("thead", {}, h("tr", {}, ...headers)), body);
  const frame = h("div", { class: "rows", tabindex: "0", role: "region", "aria-label": title }, table, more);
  frame.addEventListener("scroll", () => frame.scrollHeight - frame.scrollTop < frame.clientHeight * 2 && addRows());
  addRows();
  const status = h("span", { role: "status" }, rowCount(payload));
  const csv = h("button", { class: "button small", click: () => download(payload, status) }, "Download CSV");
  return h(
    "figure",
    { class: "card table" },
    h("figcaption", {}, h("div", {}, h("strong", {}, title), status), payload.csvUrl && csv),
    payload.note && h("p", { class: "notice" }, payload.note),
    frame,
  );
}

partViews.table = tableView;
