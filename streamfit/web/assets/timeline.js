// The horizontal axis that the charts along the stream share, with its zoom, alarms and restarts.

const SPANS = { All: null, "1 day": DAY, "1 h": 3600e3, "5 min": 300e3 };

/** Times serve as an axis if they mostly move forward. */
function runForward(times, leastShare) {
  const steps = times.slice(1).map((time, i) => time - times[i]);
  const share = (test) => steps.filter(test).length / steps.length;
  return !times.includes(null) && share((step) => step > 0) > leastShare && share((step) => step < 0) < 0.05;
}

/** The times of a history's points: the events' own, or in a live page the clock's. */
function timesOf({ time, clock }) {
  const times = isLive && time.includes(null) ? clock : time;
  return runForward(times, 0.25) ? times : null;
}

/** Times as the wall shows them, and whether they are all plain dates. */
function wallTimes(times) {
  const areDates = times.every((time) => time % DAY === 0);
  return [times.map((time) => onTheWall(time, areDates)), areDates];
}

/** Where an event lies between the history's points, or null if it came before them. */
function interpolate(history, values, event) {
  const next = history.events.findIndex((events) => events >= event);
  if (next <= 0) return history.events[0] === event ? values[0] : null;
  const share = (event - history.events[next - 1]) / (history.events[next] - history.events[next - 1]);
  return values[next - 1] + share * (values[next] - values[next - 1]);
}

class Timeline {
  constructor({ history, alarms }, state, update) {
    this.update = update;
    this.times = timesOf(history);
    this.timed = Boolean(this.times) && state.axis === "time";
    [this.places, this.areDates] = this.timed ? wallTimes(this.times) : [history.events];
    this.shown = this.timed ? dateText : (place) => place;
    this.x = this.places.map(this.shown);
    const [first, last] = [this.places[0], this.places.at(-1)];
    this.range = state.zoom ?? [this.timed && state.span ? Math.max(first, last - state.span) : first, last];
    const place = (event) => this.shown(interpolate(history, this.places, Math.max(event, history.events[0])));
    this.alarms = alarms
      .filter(({ event }) => event >= history.events[0])
      .map((alarm) => ({ ...alarm, x: place(alarm.event), began: place(alarm.since ?? alarm.event), text: alarmSentence(alarm, history) }));
    this.restarts = this.x.filter((_, i) => i && history.started[i] !== history.started[i - 1]);
    // A young model's wild first guesses would flatten all that follows, so they set no scale.
    const young = Math.min(1000, history.events.at(-1) / 8);
    this.scaling = this.places.map((x, i) => history.events[i] >= young && x >= this.range[0] && x <= this.range[1]);
  }

  /** The values that the vertical axis must hold. */
  visible(...series) {
    return series.flatMap((values) => values.filter((value, i) => value != null && this.scaling[i]));
  }

  /** Draw traces over the alarms. Each spans from where it began to a flag where it was noticed.
   * Those that concern this chart stand out. */
  draw(plot, traces, vertical, concerns = () => true) {
    const own = this.alarms.filter(concerns);
    const marks = (name, x, marker, text) => ({ ...dots(name, x, x.map(() => 0.96), marker), yaxis: "y2", hoverinfo: "none", text });
    const flags = marks("alarms", own.map(({ x }) => x), { symbol: "triangle-down", size: 10, color: colour("alarm") }, own.map(({ text }) => text));
    const restarts = marks("restarts", this.restarts, { symbol: "diamond", size: 8, color: colour("muted") }, this.restarts.map(() => "Restart"));
    const upright = (type, x0, x1, style) => ({ type, layer: "below", x0, x1, yref: "paper", y0: 0, y1: 1, ...style });
    const rule = (x, color, dash) => upright("line", x, x, { line: { width: 1, dash, color } });
    const shapes = [
      ...own.map(({ began, x }) => upright("rect", began, x, { fillcolor: faded("alarm", 0.14), line: { width: 0 } })),
      ...this.alarms.map((alarm) => rule(alarm.began, concerns(alarm) ? colour("alarm") : faded("muted", 0.5), "dot")),
      ...this.restarts.map((x) => rule(x, faded("muted", 0.7), "solid")),
    ];
    const canDrag = !matchMedia("(pointer: coarse)").matches; // A finger must scroll the page.
    const range = this.range[0] < this.range[1] ? this.range.map(this.shown) : undefined;
    const format = this.timed ? dateAxis(this.range, this.areDates) : { type: "linear", hoverformat: "," };
    draw(plot, [...traces, flags, restarts], {
      xaxis: axis({ ...format, ...fewTicks(plot), range, fixedrange: !canDrag }),
      yaxis: axis({ nticks: 6, hoverformat: ".5~g", ...vertical }),
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      shapes, hovermode: "x unified", dragmode: canDrag && "zoom",
    });
    explainMarks(plot, [...flags.text, ...restarts.text]);
    plot.removeAllListeners("plotly_relayout");
    plot.on("plotly_relayout", (change) => this.zoom(change["xaxis.range[0]"], change["xaxis.range[1]"]));
  }

  zoom(...ends) {
    if (ends.includes(undefined)) return;
    const wall = (text) => Date.parse(`${text.replace(" ", "T")}${"0000-01-01T00:00:00".slice(text.length)}Z`);
    this.update({ zoom: this.timed ? ends.map(wall) : ends });
  }
}

/** Tell of the flags and restarts that a pointer is under, or that a finger taps. */
function explainMarks(plot, texts) {
  plot.onpointermove = plot.onpointerdown = ({ clientX }) => {
    const boxes = [...plot.querySelectorAll(".xy2 .point")].map((mark) => mark.getBoundingClientRect());
    const near = texts.filter((_, i) => Math.abs(boxes[i]?.left + boxes[i]?.width / 2 - clientX) < 10);
    showTooltip(near.slice(0, 5), clientX, plot.getBoundingClientRect().top);
  };
  plot.onpointerleave = ({ pointerType }) => pointerType === "touch" || showTooltip([]);
}

function showAxisChoices({ times, timed }, state, update) {
  const since = (point) => times.at(-1) - times.at(point);
  const isUseful = (span) => timed && since(-4) < span && span < since(0);
  const spans = Object.entries(SPANS).filter(([, span]) => !span || span === state.span || isUseful(span));
  const offered = spans.length > 1 || state.zoom ? Object.fromEntries(spans) : {};
  showChoices(find("#spans"), offered, state.zoom ?? state.span, (span) => update({ span, zoom: null }));
  const axes = times ? { "By time": "time", "By event": "events" } : {};
  showChoices(find("#axes"), axes, timed ? "time" : "events", (axis) => update({ axis, span: null, zoom: null }));
}
