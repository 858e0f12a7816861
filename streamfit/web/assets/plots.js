// What all charts share: the page's colours, axes, and drawing.

const TIME_FORMATS = [[5, "%M:%S.%L"], [600, "%H:%M:%S"], [86400, "%H:%M"], [6 * 86400, "%a %H:%M"], [300 * 86400, "%-d %b"], [Infinity, "%b %Y"]];

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

const faded = (name, opacity) => colour(name) + Math.round(opacity * 255).toString(16).padStart(2, "0");

/** Plotly reads tags and entities in its labels. */
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function axis(settings = {}, title = "") {
  return {
    gridcolor: colour("rule"), zeroline: false, automargin: true, fixedrange: true,
    exponentformat: "SI", ticklabelstandoff: 3, ...(title && { title: { text: plain(shortened(title, 28)), standoff: 6 } }), ...settings,
  };
}

/** Plotly would show a number in the browser's time zone, but takes text as it is written. */
const dateText = (wall) => (wall == null ? null : new Date(wall).toJSON()?.slice(0, -1));

/** An axis of wall times, with labels of one line that are as short as the range allows. */
function dateAxis([first, last], areDates) {
  const [, tickformat] = TIME_FORMATS.find(([longest]) => Math.max((last - first) / 1000, areDates ? 6 * 86400 : 0) < longest);
  return { type: "date", tickformat, hoverformat: areDates ? "%-d %b %Y" : "%-d %b %Y %H:%M:%S" };
}

const fewTicks = (plot, apart = 75) => ({ nticks: Math.round(plot.clientWidth / apart), tickangle: 0, showgrid: false });

function curve(name, x, y, tone, line = {}) {
  const mode = x.length > 1 ? "lines" : "markers";
  return { name, x, y, mode, marker: { color: colour(tone) }, line: { color: colour(tone), width: 1.6, ...line } };
}

const dots = (name, x, y, marker) => ({ name, x, y, mode: "markers", marker });

const cloud = (x, y) => ({ ...dots("", x, y, { size: 5, color: faded("sgd", 0.45) }), hoverinfo: "x+y" });

const diagonal = (range) => ({ ...curve("", range, range, "mean", { dash: "dash", width: 1 }), hoverinfo: "skip" });

/** One closed outline for each unbroken stretch, so that no fill spans a gap. */
function band(x, lower, upper, tone) {
  const outline = [];
  for (let start = 0, end = 0; end <= x.length; end++) {
    if (lower[end] != null) continue;
    const side = (values) => values.slice(start, end).map((y, i) => [x[start + i], y]);
    if (end > start) outline.push(...side(lower), ...side(upper).reverse(), [null, null]);
    start = end + 1;
  }
  return { x: outline.map(([x]) => x), y: outline.map(([, y]) => y), mode: "none", fill: "toself", fillcolor: faded(tone, 0.2), hoverinfo: "skip" };
}

function errorBand(x, values, errors, tone) {
  const edge = (sign) => values.map((value, i) => (value == null || errors[i] == null ? null : value + sign * 2 * errors[i]));
  return band(x, edge(-1), edge(1), tone);
}

function draw(plot, traces, layout) {
  const theme = {
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", showlegend: false,
    font: { family: "system-ui, sans-serif", size: 11, color: colour("muted") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("rule"), font: { color: colour("text") } },
    margin: { l: 36, r: 8, t: 10, b: 22 }, dragmode: false,
  };
  // With a size of its own and a viewBox, a chart shrinks to fit on paper, where no script runs.
  const size = { width: plot.clientWidth, height: plot.clientHeight };
  Plotly.react(plot, traces, { ...theme, ...size, ...layout }, { displayModeBar: false, showTips: false, doubleClick: false });
  plot.querySelectorAll(".main-svg").forEach((svg) => svg.setAttribute("viewBox", `0 0 ${size.width} ${size.height}`));
}

/** The least and greatest of some values, with a margin of `share` of their distance. */
function extent(values, share = 0.1) {
  const known = values.filter(Number.isFinite);
  if (!known.length) return undefined;
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const margin = Math.max((high - low) * share, Math.abs(high) * 1e-12) || 1;
  return [low - margin, high + margin];
}

/** A logarithmic axis that holds some values, with labels at 1, 2 and 5 where they fit. */
function logScale(values) {
  const range = extent(values.map(Math.log10));
  const decades = range ? range[1] - range[0] : 0;
  return { type: "log", range, dtick: decades > 0.7 && decades < 3 ? "D2" : undefined, minorloglabels: "complete", tickformat: ",.8~g" };
}

/** Give a grid this many small charts, each with a heading and a place for figures. */
function smallCharts(grid, many) {
  const chart = () => {
    const heading = element("div", { className: "bar" }, element("h3"), element("span", { className: "values" }));
    return element("div", { className: "theta" }, heading, element("div", { className: "plot" }));
  };
  if (grid.children.length !== many) {
    grid.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
    grid.replaceChildren(...Array.from({ length: many }, chart));
    // Rows of even length, so that no chart is left alone in the last.
    grid.style.setProperty("--columns", Math.ceil(many / Math.ceil(many / 5)) || 1);
  }
  return [...grid.children];
}
