// A chart's legend, and its exact values on hover, tap or arrow key. Both are HTML, which wraps where SVG would clip.

import { h } from "./dom.js";

const STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
const isSlice = (mark) => mark.mark.marktype === "arc";

function* itemsIn(mark, x, y) {
  for (const item of mark.items) {
    if (mark.marktype === "group") for (const inner of item.items) yield* itemsIn(inner, x + (item.x ?? 0), y + (item.y ?? 0));
    else if (mark.role === "mark" && mark.marktype !== "text" && item.datum?.figure) yield placed(item, x, y);
  }
}

/** A bar is its rectangle, a slice a point in its middle, and anything else its own point. */
function placed(item, x, y) {
  const [angle, radius] = isSlice(item) ? [(item.startAngle + item.endAngle) / 2, item.outerRadius * 0.65] : [0, 0];
  const [width, height] = item.mark.marktype === "rect" ? [item.width, item.height] : [0, 0];
  const [left, top] = [x + (item.x ?? 0) + Math.sin(angle) * radius, y + (item.y ?? 0) - Math.cos(angle) * radius];
  return { ...item.datum, item, left, top, width, height, color: item.fill ?? item.stroke };
}

/** One mark for each value in Vega's scene graph, in reading order. */
export function marksOf(root) {
  const marks = new Map([...itemsIn(root, 0, 0)].map((mark) => [`${mark.n} ${mark.layer}`, mark]));
  return [...marks.values()].sort((a, b) => a.n - b.n || a.layer - b.layer);
}

function swatch({ color }) {
  const element = h("i");
  element.style.background = color;
  return element;
}

export function legendView(marks) {
  const pie = marks.some(({ item }) => isSlice(item));
  const entries = pie ? marks : [...new Map(marks.map((mark) => [mark.layer, mark])).values()].sort((a, b) => a.layer - b.layer);
  const entry = (mark) => h("li", {}, swatch(mark), h("bdi", {}, pie ? mark.label : mark.series), pie && h("b", {}, mark.figure));
  return h("ul", { class: pie ? "legend slices" : "legend", "aria-label": "Legend" }, ...entries.map(entry));
}

/** To a bar, the place along the labels counts most, so that a short one is as easy to hit as a long one. */
function distance({ left, top, width, height, item }, { x, y }, sideways) {
  const [dx, dy] = [Math.max(left - x, x - left - width, 0), Math.max(top - y, y - top - height, 0)];
  if (item.mark.marktype !== "rect") return Math.hypot(dx, dy);
  return sideways ? dx + dy * 100 : dx * 100 + dy;
}

/** Shows the value nearest to the pointer. Returns a function that takes the marks after each drawing. */
export function explain(frame, namesSeries) {
  const tip = h("div", { class: "tip", role: "status" });
  const dot = h("i", { class: "dot", hidden: true });
  let marks = [];
  let shown, sideways;
  const toScreen = () => frame.querySelector("svg > g").getScreenCTM();
  frame.append(dot, tip);

  function show(mark) {
    if (mark === shown) return;
    shown = mark;
    dot.hidden = !mark;
    if (!mark) return tip.replaceChildren();
    const series = namesSeries && h("span", {}, swatch(mark), h("bdi", {}, mark.series));
    tip.replaceChildren(...[h("bdi", {}, mark.label), series, h("b", {}, mark.figure)].filter(Boolean));
    const box = frame.getBoundingClientRect();
    const at = new DOMPoint(mark.left + mark.width / 2, mark.top + mark.height / 2).matrixTransform(toScreen());
    const [x, y] = [at.x - box.left, at.y - box.top];
    const left = Math.max(Math.min(x - tip.offsetWidth / 2, box.width - tip.offsetWidth), 0);
    const above = y - tip.offsetHeight - 12;
    Object.assign(tip.style, { left: `${left}px`, top: `${above < -36 ? y + 12 : above}px` });
    Object.assign(dot.style, { left: `${x}px`, top: `${y}px`, background: mark.color });
  }

  function point({ clientX, clientY, target }) {
    if (!marks.length) return;
    const under = marks.find(({ item }) => item === target.__data__ && isSlice(item));
    if (under || isSlice(marks[0].item)) return show(under);
    const at = new DOMPoint(clientX, clientY).matrixTransform(toScreen().inverse());
    show(marks.reduce((best, mark) => (distance(mark, at, sideways) < distance(best, at, sideways) ? mark : best)));
  }

  frame.addEventListener("pointermove", point);
  frame.addEventListener("pointerdown", point);
  // A finger leaves as it lifts, and its value should stay until the next tap elsewhere.
  frame.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && show());
  frame.addEventListener("pointercancel", () => show());
  frame.addEventListener("blur", () => show());
  frame.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && shown) event.stopPropagation();
    else if (!STEPS[event.key]) return;
    event.preventDefault();
    show(STEPS[event.key] && marks.at(shown ? (marks.indexOf(shown) + STEPS[event.key]) % marks.length : 0));
  });
  return (drawn, areSideways) => {
    show();
    [marks, sideways] = [drawn, areSideways];
  };
}
