// The charts along the stream: each coefficient, the costs and the gap.
// They share one horizontal axis, in time or in events, and one zoom.

const SPANS = { All: null, "1 day": 86400e3, "1 h": 3600e3, "5 min": 300e3 };
const TIME_FORMATS = [[5, "%M:%S.%L"], [600, "%H:%M:%S"], [86400, "%H:%M"], [6 * 86400, "%a %H:%M"], [300 * 86400, "%-d %b"], [Infinity, "%b %Y"]];

/** Time serves as an axis if it mostly moves forward. */
function hasTime({ time }) {
  const steps = time.slice(1).map((value, i) => value - time[i]);
  const share = (test) => steps.filter(test).length / steps.length;
  return !time.includes(null) && share((step) => step > 0) > 0.5 && share((step) => step < 0) < 0.05;
}

/** Where an event lies between the history's points, or null if it came before them. */
function interpolate(history, values, event) {
  const next = history.events.findIndex((events) => events >= event);
  if (next <= 0) return history.events[0] === event ? values[0] : null;
  const share = (event - history.events[next - 1]) / (history.events[next] - history.events[next - 1]);
  return values[next - 1] + share * (values[next] - values[next - 1]);
}

/** What moved, and when. Both moments are times, or else both are events, so that they compare. */
function alarmSentence({ sentence, event, time, since, since_time: sinceTime }, history) {
  const timeOf = (event) => (history && hasTime(history) ? interpolate(history, history.time, event) : null);
  const noticed = time ?? timeOf(event);
  const atEvent = `at event ${count(event)}`;
  if (since == null) return `${sentence} ${noticed == null ? atEvent : moment(noticed)}`;
  const began = time == null ? timeOf(since) : sinceTime;
  if (began == null || noticed == null) return `${sentence}, since about event ${count(since)}, noticed ${atEvent}`;
  return `${sentence}, since about ${moment(began).replace(/^(at|on) /, "")}, noticed ${moment(noticed)}`;
}

class Timeline {
  constructor({ history, alarms }, state, update) {
    this.update = update;
    this.timed = hasTime(history) && state.axis === "time";
    // Plotly shows numbers on a date axis in the browser's time zone.
    this.x = this.timed ? history.time : history.events;
    const [first, last] = [this.x[0], this.x.at(-1)];
    const start = this.timed && state.span ? Math.max(first, last - state.span) : first;
    this.range = state.zoom ?? [start, last];
    const place = (event) => interpolate(history, this.x, event);
    this.alarms = alarms
      .map((alarm) => ({ ...alarm, x: place(alarm.event), began: place(alarm.since ?? alarm.event), text: alarmSentence(alarm, history) }))
      .filter((alarm) => alarm.x != null);
    // A young model's wild first guesses would flatten all that follows, so they set no scale.
    const young = Math.min(1000, history.events.at(-1) / 8);
    this.scaling = this.x.map((x, i) => history.events[i] >= young && x >= this.range[0] && x <= this.range[1]);
  }

  /** The values that the vertical axis must hold. */
  visible(...series) {
    return series.flatMap((values) => values.filter((value, i) => value != null && this.scaling[i]));
  }

  /** Draw traces over the alarms: a rule where each began, and a flag where it was noticed.
   * Those that concern this chart stand out. */
  draw(plot, traces, vertical, concerns = () => true) {
    const own = this.alarms.filter(concerns);
    const flags = {
      ...dots("", own.map((alarm) => alarm.x), own.map(() => 0.96), { symbol: "triangle-down", size: 10, color: colour("alarm") }),
      yaxis: "y2", cliponaxis: true, hoverinfo: "text", text: own.map((alarm) => plain(alarm.text)),
    };
    const rule = (alarm) => ({
      type: "line", layer: "below", x0: alarm.began ?? alarm.x, x1: alarm.began ?? alarm.x, yref: "paper", y0: 0, y1: 1,
      line: { width: 1, dash: "dot", color: concerns(alarm) ? colour("alarm") : faded("muted", 0.5) },
    });
    const canDrag = !matchMedia("(pointer: coarse)").matches; // A finger must scroll the page.
    const range = this.range[0] < this.range[1] ? [...this.range] : undefined;
    draw(plot, [...traces, flags], {
      xaxis: axis({ ...this.format(), range, nticks: Math.round(plot.clientWidth / 75), tickangle: 0, showgrid: false, fixedrange: !canDrag }),
      yaxis: axis({ nticks: 6, hoverformat: ".5~g", ...vertical }),
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      shapes: this.alarms.map(rule), hovermode: "x unified", dragmode: canDrag && "zoom",
    });
    plot.removeAllListeners("plotly_relayout");
    plot.on("plotly_relayout", (change) => this.zoom(change["xaxis.range[0]"], change["xaxis.range[1]"]));
  }

  /** Labels of one line, as short as the range allows. */
  format() {
    if (!this.timed) return { type: "linear", hoverformat: "," };
    const seconds = (this.range[1] - this.range[0]) / 1000;
    const [, tickformat] = TIME_FORMATS.find(([longest]) => seconds < longest);
    return { type: "date", tickformat, hoverformat: "%-d %b %Y %H:%M:%S" };
  }

  zoom(...ends) {
    if (ends.includes(undefined)) return;
    this.update({ zoom: ends.map((end) => (this.timed ? new Date(end.replace(" ", "T")).getTime() : end)) });
  }
}

function showAxisChoices(history, timeline, state, update) {
  const since = (point) => history.time.at(-1) - history.time.at(point);
  const isUseful = (span) => timeline.timed && since(-4) < span && span < since(0);
  const spans = Object.entries(SPANS).filter(([, span]) => !span || span === state.span || isUseful(span));
  const offered = spans.length > 1 || state.zoom ? Object.fromEntries(spans) : {};
  showChoices(find("#spans"), offered, state.zoom ?? state.span, (span) => update({ span, zoom: null }));
  const axes = { ...(hasTime(history) && { "By time": "time" }), "By event": "events" };
  showChoices(find("#axes"), axes, timeline.timed ? "time" : "events", (axis) => update({ axis, span: null, zoom: null }));
}

function thetaCard() {
  const heading = element("div", { className: "bar" }, element("h3"), element("span", { className: "values" }));
  return element("div", { className: "theta" }, heading, element("div", { className: "plot" }));
}

function showThetas(model, shown, timeline) {
  const grid = find("#theta-grid");
  const resized = grid.children.length !== shown.length;
  if (resized) {
    grid.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
    grid.replaceChildren(...shown.map(thetaCard));
    // Rows of even length, so that no chart is left alone in the last.
    grid.style.setProperty("--columns", Math.ceil(shown.length / Math.ceil(shown.length / 5)) || 1);
  }
  shown.forEach((coefficient, i) => showTheta(grid.children[i], model, coefficient, timeline));
}

function showTheta(card, model, { name, index, sgd, window, error }, timeline) {
  const moved = (alarm) => alarm.kind === "coefficients" && alarm.moved.some((move) => move.feature === name);
  card.classList.toggle("bad", model.alarms.some((alarm) => alarm.active && moved(alarm)));
  Object.assign(card.querySelector("h3"), { textContent: name, title: name });
  const fitted = window == null ? "not identified" : number(window) + (error == null ? "" : ` ± ${number(2 * error, 2)}`);
  fill(card.querySelector(".values"), element("b", {}, number(sgd)), element("span", {}, fitted));

  const past = model.history.thetas[index];
  const edge = (sign) => past.window.map((value, i) => (value == null || past.error[i] == null ? null : value + sign * 2 * past.error[i]));
  const [lower, upper] = [edge(-1), edge(1)];
  const lines = [curve("window fit", timeline.x, past.window, "window"), curve("SGD", timeline.x, past.sgd, "sgd")];
  // Leave room for several standard errors, or a steady coefficient's noise would look like drift.
  const room = window == null || error == null ? [] : [window - 12 * error, window + 12 * error];
  const range = extent([...timeline.visible(past.sgd, past.window), ...room], 0.15);
  timeline.draw(card.querySelector(".plot"), [band(timeline.x, lower, upper), ...lines], { range }, moved);
}

/** One closed outline for each unbroken stretch, so that no fill spans a gap. */
function band(x, lower, upper) {
  const outline = [];
  for (let start = 0, end = 0; end <= x.length; end++) {
    if (lower[end] != null) continue;
    const side = (values) => values.slice(start, end).map((y, i) => [x[start + i], y]);
    if (end > start) outline.push(...side(lower), ...side(upper).reverse(), [null, null]);
    start = end + 1;
  }
  return {
    x: outline.map(([x]) => x), y: outline.map(([, y]) => y), mode: "none",
    fill: "toself", fillcolor: faded("window", 0.2), hoverinfo: "skip",
  };
}

function showCosts({ history }, timeline) {
  const traces = [
    curve("predict the mean", timeline.x, history.mean_baseline_cost, "mean", { dash: "dash", width: 1.2 }),
    curve("repeat the last label", timeline.x, history.last_label_baseline_cost, "last", { dash: "dot", width: 1.2 }),
    curve("window fit", timeline.x, history.window_cost, "window"),
    curve("running", timeline.x, history.running_cost, "sgd", { width: 2 }),
  ];
  timeline.draw(find("#cost .plot"), traces, logScale(timeline.visible(...traces.map((trace) => trace.y))));
}

function showGap({ history }, timeline) {
  const trace = { ...curve("gap", timeline.x, history.gap, "sgd"), fill: "tozeroy", fillcolor: faded("sgd", 0.12) };
  const range = extent([0, 0.05, ...timeline.visible(history.gap)], 0.06);
  timeline.draw(find("#gap .plot"), [trace], { range, tickformat: ",.3~p", hoverformat: ",.1%" });
}
