// The labels beside their predictions: along the stream, against each other, and for yes/no by tenths.

const SURPRISING = 4;

function showLabels({ latest, forecast, events }, target) {
  const plot = find("#labels .plot");
  const many = latest.actual.length;
  const times = [...latest.time, ...(forecast?.time ?? [])];
  const timed = runForward(times, 0.5);
  const [places, areDates] = timed ? wallTimes(times) : [times.map((_, i) => events - many + 1 + i)];
  const written = timed ? dateText : (place) => place;
  const shown = places.map(written);
  const [x, ahead] = [shown.slice(0, many), shown.slice(many)];
  const surprising = (values) => values.filter((_, i) => Math.abs(latest.surprise[i]) > SURPRISING);
  const traces = [
    band(x, latest.lower, latest.upper, "sgd"),
    curve("predicted", x, latest.predicted, "sgd", { width: 1 }),
    dots("label", x, latest.actual, { size: 3.5, color: faded("text", 0.7) }),
    dots("surprise", surprising(x), surprising(latest.actual), { size: 9, symbol: "circle-open", color: colour("alarm"), line: { width: 2 } }),
    ...(forecast ? [band(ahead, forecast.lower, forecast.upper, "last"), curve("forecast", ahead, forecast.predicted, "last", { width: 2 })] : []),
  ];
  fill(find("#labels h2 small"), `the latest ${count(many)}`);
  const hasInterval = latest.lower.some((lower) => lower != null);
  Object.assign(find("#labels .legend .sgd"), { textContent: hasInterval ? "prediction and 90% interval" : "prediction" }).classList.toggle("band", hasInterval);
  find("#labels .legend .forecast").hidden = !forecast;
  const format = timed ? dateAxis([places[0], places.at(-1)], areDates) : { type: "linear", tickformat: ",d", hoverformat: "," };
  draw(plot, traces, { xaxis: axis({ ...format, ...fewTicks(plot), range: extent(places, 0.01).map(written) }), yaxis: axis({ hoverformat: ".5~g" }, target), hovermode: "x unified" });
}

function showPairs({ latest: { actual, predicted }, window }, isFit) {
  const rows = counted(window.events, "row");
  fill(find("#pairs small"), isFit ? (actual.length < window.events ? `${count(actual.length)} of ${rows}` : rows) : `the latest ${count(actual.length)}`);
  const range = extent([...actual, ...predicted], 0.05);
  draw(find("#pairs .plot"), [diagonal(range), cloud(actual, predicted)], {
    xaxis: axis({ range: [...range] }, "actual"), yaxis: axis({ range: [...range] }, "predicted"),
  });
}

function showReliability({ classification: { calibration, calibration_error: error } }) {
  const column = (name) => calibration.map((tenth) => tenth[name]);
  const most = Math.max(...column("events"));
  const tenths = {
    ...curve("tenths", column("predicted"), column("observed"), "sgd"), mode: "lines+markers", customdata: column("events"),
    marker: { color: colour("sgd"), size: column("events").map((events) => 5 + 11 * Math.sqrt(events / most)) },
    hovertemplate: "%{x:.1%} predicted, %{y:.1%} observed<br>%{customdata:,.0f} events<extra></extra>",
  };
  fill(find("#reliability small"), `off by ${percent(error)} on average, in ${counted(Math.round(sum(column("events"))), "event")}`);
  const share = () => ({ range: [-0.04, 1.04], tickformat: ".0%" });
  draw(find("#reliability .plot"), [diagonal([0, 1]), tenths], { xaxis: axis(share(), "predicted"), yaxis: axis(share(), "observed") });
}
