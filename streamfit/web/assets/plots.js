// What all charts share: the page's colours, axes, and drawing.

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

const faded = (name, opacity) => colour(name) + Math.round(opacity * 255).toString(16).padStart(2, "0");

function axis(settings = {}, title = "") {
  return {
    gridcolor: colour("rule"), zeroline: false, automargin: true, fixedrange: true,
    exponentformat: "SI", ticklabelstandoff: 3, ...(title && { title: { text: plain(shortened(title, 32)), standoff: 6 } }), ...settings,
  };
}

function curve(name, x, y, tone, line = {}) {
  const mode = x.length > 1 ? "lines" : "markers";
  return { name, x, y, mode, marker: { color: colour(tone) }, line: { color: colour(tone), width: 1.6, ...line } };
}

const dots = (name, x, y, marker) => ({ name, x, y, mode: "markers", marker });

function draw(plot, traces, layout) {
  const theme = {
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", showlegend: false,
    font: { family: "system-ui, sans-serif", size: 11, color: colour("muted") },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("rule"), font: { color: colour("text") } },
    margin: { l: 36, r: 8, t: 10, b: 22 }, dragmode: false,
  };
  const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
  Plotly.react(plot, traces, { ...theme, ...layout }, config);
}

/** The least and greatest of some values, with a margin of `share` of their distance. */
function extent(values, share = 0.1) {
  const known = values.filter(Number.isFinite);
  if (!known.length) return undefined;
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const margin = Math.max((high - low) * share, Math.abs(high) * 1e-6) || 1;
  return [low - margin, high + margin];
}

/** A logarithmic axis that holds some values, with labels at 1, 2 and 5 where they fit. */
function logScale(values) {
  const range = extent(values.map(Math.log10));
  const decades = range ? range[1] - range[0] : 0;
  return { type: "log", range, dtick: decades > 0.7 && decades < 3 ? "D2" : undefined, minorloglabels: "complete" };
}

/** Show a card if it has something to show, and return its plot. */
function cardPlot(id, shown) {
  find(id).hidden = !shown;
  return shown ? find(`${id} .plot`) : null;
}
