import { h } from "./dom.js";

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
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});
const SAFE = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "start", "align"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: /^(https?|mailto):/i,
  RETURN_DOM_FRAGMENT: true,
};

function draw(token) {
  const block = h("div", {}, DOMPurify.sanitize(parser.parser([token]), SAFE));
  for (const link of block.querySelectorAll("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  return block;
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
  element = h("div", { class: "prose", dir: "auto" });
  #text = "";
  #drawn = [];
  #links = "{}";
  #timer = null;

  add(text) {
    this.#text += text;
    this.#timer ??= setTimeout(() => this.flush(), this.#drawn.length ? REDRAW_MS : 0);
    return this;
  }

  flush() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const all = parser.lexer(this.#text);
    const tokens = all.filter(({ type }) => type !== "space" && type !== "def");
    // A link's definition may come after the blocks that use it.
    const links = JSON.stringify(all.links);
    const drawn = links === this.#links ? this.#drawn : [];
    let same = 0;
    while (same < drawn.length && drawn[same].raw === tokens[same]?.raw) same++;
    if (same < drawn.length && extend(this.element.children[same], drawn[same], tokens[same])) same++;
    while (this.element.children.length > same) this.element.lastChild.remove();
    this.element.append(...tokens.slice(same).map(draw));
    [this.#drawn, this.#links] = [tokens, links];
    return this;
  }
}
