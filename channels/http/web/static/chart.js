import { explain, legendView, marksOf } from "./chart_values.js";
import { failureView, h, pause } from "./dom.js";
import { partViews } from "./hooks.js";

// Below this width, the spec's layout for phones is used.
const NARROW = 620;
const PALETTE = [
  "#4c78e0",
  "#f08c2e",
  "#2fa784",
  "#e0566b",
  "#8f6fd8",
  "#d9b521",
  "#36a9cf",
  "#d878b6",
  "#98785a",
  "#8d97a8",
];
let libraries;

const loadScript = (name) =>
  new Promise((load, error) => document.head.append(h("script", { src: `static/vendor/${name}.min.js`, load, error })));

async function loadVega() {
  await loadScript("vega");
  await Promise.all(["vega-lite", "vega-interpreter"].map(loadScript));
}

const isSideways = (spec) => spec.encoding?.y?.type === "nominal";

/** The spec is laid out for a picture. Here the card holds the title and the legend, and the style sheet the colours. */
function fitted({ title, usermeta, ...wide }, width) {
  const spec = { ...wide, ...(width < NARROW && usermeta?.narrow) };
  const { axis, range } = spec.config;
  const config = {
    ...spec.config,
    font: getComputedStyle(document.body).fontFamily,
    mark: { color: PALETTE[0] },
    bar: { cornerRadiusEnd: 3 },
    scale: { barBandPaddingInner: 0.3 },
    axis: { ...axis, ticks: false, labelPadding: 10, titleFontWeight: 500, titleLimit: 230 },
    range: Array.isArray(range.category) ? { category: PALETTE } : range,
  };
  const height = isSideways(spec) ? spec.height : Math.min(spec.height, 230);
  const { color } = spec.encoding ?? {};
  const encoding = { ...spec.encoding, ...(color && { color: { ...color, legend: null } }) };
  const autosize = { type: "fit-x", contains: "padding" };
  return { ...spec, width, height, padding: 4, config, autosize, background: null, encoding };
}

/** Resolves to the marks that stand for values. */
async function draw(spec, plot) {
  await (libraries ??= loadVega());
  // Vega writes into the rows that it is given.
  const compiled = vegaLite.compile(structuredClone(spec)).spec;
  await pause(0);
  // The interpreter runs Vega's expressions without `eval`, which the page's policy forbids.
  const runtime = vega.parse(compiled, null, { ast: true });
  const view = new vega.View(runtime, {
    expr: vegaInterpreter.expressionInterpreter,
    renderer: "svg",
    container: plot,
  });
  await pause(0);
  await view.tooltip(null).runAsync();
  view.finalize();
  return marksOf(view.scenegraph().root);
}

function chartView({ title, note, vegaLiteSpec: spec }) {
  const plot = h("div", { class: "plot" });
  const legend = h("div");
  const label = `${title || "Chart"}. The arrow keys go through its values.`;
  const frame = h("div", { class: "frame", tabindex: "0", role: "group", "aria-label": label }, plot);
  const setMarks = explain(frame, Boolean(spec.encoding?.color) && !spec.encoding.theta);
  let drawnAt = 0;
  let drawing = Promise.resolve();

  async function redraw(width) {
    if (width !== drawnAt) return;
    try {
      const layout = fitted(spec, width);
      const marks = await draw(layout, plot);
      setMarks(marks, isSideways(layout));
      if (spec.encoding?.color) legend.replaceChildren(legendView(marks));
    } catch {
      libraries = undefined;
      plot.replaceChildren(failureView("The chart could not be drawn.", () => redraw(drawnAt)));
    }
  }

  new ResizeObserver(([{ contentRect }]) => {
    if (!contentRect.width || Math.abs(contentRect.width - drawnAt) < 24) return;
    drawnAt = contentRect.width;
    drawing = drawing.then(() => redraw(contentRect.width));
  }).observe(plot);
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, h("strong", { dir: "auto" }, title || "Chart")),
    note && h("p", { class: "notice", dir: "auto" }, note),
    frame,
    legend,
  );
}

partViews.chart = chartView;
