import { h } from "./dom.js";
import { hostUrl } from "./state.js";

const REDRAW_MS = 60;
const parser = new marked.Marked({
  breaks: true,
  // HTML stays text, and an image is only a link: loading one would tell its server whatever its address holds.
  tokenizer: {
    html() {},
    tag() {},
    // 2*3*4 and 5~10 or 20~30 keep their signs. `undefined` is no match, and `false` asks the usual rule.
    emStrong: (rest, masked, before) => (/^\d\*\$?\d/.test(before + rest.slice(0, 3)) ? undefined : false),
    del: (rest) => (rest.startsWith("~~") ? false : undefined),
  },
  renderer: {
    image(token) {
      return this.link({ ...token, tokens: [{ type: "text", text: token.text || token.href }] });
    },
    listitem(item) {
      const html = marked.Renderer.prototype.listitem.call(this, item);
      return item.number === undefined ? html : html.replace("<li>", `<li value="${item.number}">`);
    },
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});
const SAFE = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "start", "value", "align"],
  ADD_URI_SAFE_ATTR: ["start", "value", "align"],
  RETURN_DOM_FRAGMENT: true,
};

/** Where a link leads, or null if nowhere safe. A path is a page of the site that the widget is on. */
function destination(href) {
  const isHost = /^(www\.[\w-]+\.|([\w-]+\.)+[a-z]{2,}\/)/i.test(href);
  try {
    const url = new URL(isHost ? `https://${href}` : href, hostUrl);
    return /^(https?|mailto|tel|sms):$/.test(url.protocol) ? url : null;
  } catch {
    return null;
  }
}

function draw(token) {
  const block = h("div", { dir: "auto" }, DOMPurify.sanitize(parser.parser([token]), SAFE));
  for (const link of block.querySelectorAll("a")) {
    const url = link.hasAttribute("href") && destination(link.getAttribute("href"));
    if (url) Object.assign(link, { href: url.href, target: "_blank", rel: "noopener noreferrer", title: url.href });
    else link.replaceWith(...link.childNodes);
  }
  return block;
}

/** An item keeps the number it was written with, which may be a year. Only a repeated 1 counts up. */
function keepNumbers(token) {
  if (token.type !== "list" || !token.ordered) return;
  token.items.forEach((item, n) => {
    const written = parseInt(item.raw);
    item.number = n && written === 1 ? token.items[n - 1].number + 1 : written;
  });
}

function makeRoomForNumbers(block) {
  for (const list of block.querySelectorAll("ol")) {
    const largest = [...list.children].reduce((most, { value }) => Math.max(most, value), 0);
    list.style.setProperty("--digits", Math.max(String(largest).length, 2));
  }
}

/** Adds the new items of a list, or rows of a table, to its block. False if it has to be drawn afresh. */
function extend(block, earlier, token) {
  if (token?.type !== earlier.type || token.loose !== earlier.loose || !token.raw.startsWith(earlier.raw)) return false;
  const parts = { list: "items", table: "rows" }[token.type];
  // The last one may have been half written.
  const kept = parts ? Math.min(earlier[parts].length, token[parts].length) - 1 : 0;
  if (kept < 1) return false;
  const added = draw({ ...token, [parts]: token[parts].slice(kept) });
  const [into, from] = [block, added].map((each) => each.querySelector("ul, ol, tbody"));
  while (into.children.length > kept) into.lastElementChild.remove();
  into.append(...from.children);
  return true;
}

/** Text that grows. Only what changed is drawn again, so a long answer stays cheap and selectable. */
export class Markdown {
  element = h("div", { class: "prose" });
  #text = "";
  #drawn = [];
  #links = "{}";
  #timer = null;

  add(text) {
    this.#text += text;
    this.#timer ??= setTimeout(() => this.flush(), this.#drawn.length ? REDRAW_MS : 0);
    return this;
  }

  /** Takes back the last `count` characters, of a reply that broke off. */
  retract(count) {
    this.#text = [...this.#text].slice(0, -count).join("");
    this.flush();
  }

  flush() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const all = parser.lexer(this.#text);
    parser.walkTokens(all, keepNumbers);
    const tokens = all.filter(({ type }) => type !== "space" && type !== "def");
    // A link's definition may come after the blocks that use it.
    const links = JSON.stringify(all.links);
    const drawn = links === this.#links ? this.#drawn : [];
    let same = 0;
    while (same < drawn.length && drawn[same].raw === tokens[same]?.raw) same++;
    if (same < drawn.length && extend(this.element.children[same], drawn[same], tokens[same])) same++;
    while (this.element.children.length > same) this.element.lastChild.remove();
    this.element.append(...tokens.slice(same).map(draw));
    for (const block of [...this.element.children].slice(Math.max(same - 1, 0))) makeRoomForNumbers(block);
    [this.#drawn, this.#links] = [tokens, links];
    return this;
  }
}
