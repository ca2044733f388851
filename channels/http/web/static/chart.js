import { h, pause } from "./dom.js";

const NARROW = 480;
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

/** The spec is laid out for a picture. Here the card holds the title, and the style sheet colours the text. */
function fitted({ title, ...spec }, width) {
  const narrow = width < NARROW;
  const { axis, legend, range } = spec.config;
  const config = {
    ...spec.config,
    font: getComputedStyle(document.body).fontFamily,
    mark: { color: PALETTE[0] },
    bar: { cornerRadiusEnd: 3 },
    scale: { barBandPaddingInner: 0.3 },
    axis: { ...axis, ticks: false, labelPadding: 8, titleFontWeight: 500, labelLimit: narrow ? 100 : 220 },
    axisXQuantitative: { labelOverlap: "greedy", labelSeparation: 8 },
    legend: narrow ? { ...legend, orient: "bottom", direction: "vertical" } : legend,
    range: Array.isArray(range.category) ? { category: PALETTE } : range,
  };
  const sideways = spec.encoding?.y?.type === "nominal";
  const height = sideways ? spec.height : Math.min(spec.height, 230);
  const size = { width: spec.encoding?.theta ? Math.min(width, NARROW) : width, height, padding: 4 };
  const autosize = { type: "fit-x", contains: "padding" };
  const { x } = spec.encoding ?? {};
  // Names that fit side by side in the picture would run into each other on a phone.
  const slanted = narrow && x?.type === "nominal" && { x: { ...x, axis: { ...x.axis, labelAngle: -40 } } };
  return { ...spec, ...size, config, autosize, background: null, encoding: { ...spec.encoding, ...slanted } };
}

async function draw(spec, plot, width) {
  await (libraries ??= loadVega());
  const compiled = vegaLite.compile(fitted(spec, width)).spec;
  await pause(0);
  // The interpreter runs Vega's expressions without `eval`, which the page's policy forbids.
  const runtime = vega.parse(compiled, null, { ast: true });
  const view = new vega.View(runtime, {
    expr: vegaInterpreter.expressionInterpreter,
    renderer: "svg",
    container: plot,
  });
  await pause(0);
  await view.runAsync();
  view.finalize();
}

export function chartView({ title, note, vegaLiteSpec }) {
  const plot = h("div", { class: "plot" });
  let drawnAt = 0;
  let drawing = Promise.resolve();
  new ResizeObserver(([{ contentRect }]) => {
    if (!contentRect.width || Math.abs(contentRect.width - drawnAt) < 24) return;
    drawnAt = contentRect.width;
    drawing = drawing
      .then(() => drawnAt === contentRect.width && draw(vegaLiteSpec, plot, drawnAt))
      .catch(() => {
        libraries = undefined;
        plot.replaceChildren(h("p", { class: "problem" }, "The chart could not be drawn. Ask for it as a table."));
      });
  }).observe(plot);
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, h("strong", {}, title || "Chart")),
    note && h("p", { class: "notice" }, note),
    plot,
  );
}
