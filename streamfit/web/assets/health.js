// What is read in the first five seconds: one verdict, a row of figures, and the alarms.

const IDLE_SECONDS = 60;
const UNSAVED_SECONDS = 600;
const KIND_NAMES = { coefficients: "Coefficients moved", noise: "Noise changed", inputs: "Inputs shifted", burst: "Burst of bad values" };

function showVerdict([tone, headline, detail = ""]) {
  find("#verdict").className = tone;
  fill(find("#verdict"), element("strong", {}, headline), element("span", {}, detail));
  document.title = `${headline} · streamfit`;
}

const typicalError = (cost) => number(cost == null ? null : Math.sqrt(2 * cost));

function againstTheMean({ cost, relative_cost: relative }) {
  if (!relative) return "";
  return `The latest predictions are off by about ${typicalError(cost)}, against ${typicalError(cost / relative)} for predicting the mean.`;
}

/** The most urgent thing to say, as [tone, headline, detail]. */
function verdict({ service, table, model }, isLive) {
  const { worst } = service;
  if (isLive && service.problem) return ["bad", "Not ready", service.problem];
  if (!service.learned || !worst) return ["warning", isLive ? "Waiting for the first event" : "No event was learned"];
  const history = model?.key === worst.key ? model.history : null;
  const told = (alarm) => (table ? `${worst.key}: ` : "") + alarmSentence(alarm, history);
  const share = (some) => `${count(some)} of ${counted(service.models, "model")}`;
  // A burst is no drift: the relation holds, and the model has kept it. So drift is told first.
  const active = worst.alarms.filter((alarm) => alarm.active);
  const drift = active.find((alarm) => alarm.kind !== "burst");
  const what = !service.in_drift ? "Bad values" : service.in_drift < service.in_alarm ? "Drift or bad values" : "Drift";
  if (active.length && table) return ["bad", `${what} in ${share(service.in_alarm)}`, told(drift ?? active[0])];
  if (drift) return ["bad", `Drift: ${told(drift)}`, againstTheMean(worst)];
  if (active.length) return ["bad", `Bad values: ${told(active[0])}`, "A short run of them is not learned. A lasting change would be."];
  if (!isLive && worst.alarms.length) {
    const headline = `${counted(service.alarms, "alarm")} in ${counted(service.learned, "event")}`;
    return ["warning", headline, `${table ? "Among them" : "The last"}: ${told(worst.alarms[0])}.`];
  }
  if (service.above_baseline && table) return ["warning", `${share(service.above_baseline)} do worse than predicting the mean`];
  if (service.above_baseline) return ["warning", "Worse than predicting the mean", againstTheMean(worst)];
  if (isLive && service.idle_seconds > IDLE_SECONDS) {
    return ["warning", `No event for ${duration(service.idle_seconds)}`, "The figures below are as of the last one."];
  }
  if (worst.young) return ["", "Too early to judge", `Alarms begin after a model’s first 1,000 events. ${table ? "" : againstTheMean(worst)}`];
  if (table) return ["good", `Healthy: no active alarm in ${counted(service.models, "model")}`];
  const last = worst.alarms.length ? `Last alarm: ${told(worst.alarms[0])}.` : "No alarm.";
  return ["good", "Healthy", `${againstTheMean(worst)} ${last}`];
}

function showTiles(tiles) {
  const tile = ([label, value, note, tone = ""]) =>
    element("div", { className: `card tile ${tone}` },
      element("small", {}, label), element("strong", {}, value), element("small", {}, note));
  fill(find("#tiles"), ...tiles.filter(Boolean).map(tile));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

function serviceTiles({ service, table, model }, isLive) {
  const { learned, lag, waiting, challenger, unsaved_seconds: unsaved } = service;
  const reasons = Object.entries(service.rejects).sort(([, a], [, b]) => b - a);
  const rejected = sum(reasons.map(([, many]) => many));
  const why = reasons.map(([reason, many]) => `${count(many)} ${reason.replaceAll("_", " ")}`).join(", ");
  const single = !table && model;
  return [
    table && ["Models", count(service.models), `${count(service.in_alarm)} in alarm`],
    single && ["Running cost", number(model.running_cost), `window fit ${number(model.window.cost)}, R²\u00a0${number(model.window.r2)}`],
    single && ["Gap", percent(model.gap), `level ${number(model.level, 2)}`],
    challenger && ["Challenger’s cost", number(challenger.cost.running), challenger.name],
    isLive ? ["Events a second", service.rate ? number(service.rate, 2) : "0", `${count(learned)} learned`] : ["Events learned", count(learned), ""],
    isLive && lag.length && ["Lag", count(sum(lag)), `offsets, in ${counted(lag.length, "partition")}`],
    isLive && unsaved != null && ["Checkpoint", `${duration(unsaved)} ago`, "", unsaved > UNSAVED_SECONDS ? "bad" : ""],
    waiting != null && ["Waiting", count(waiting), "for their pair"],
    ["Rejected", count(rejected), why, rejected > 0.01 * learned ? "warning" : ""],
  ];
}

function fitVerdict({ target, model }) {
  const unidentified = model.coefficients.filter(({ window }) => window == null).map(({ name }) => name);
  const headline = `${target}, fitted on ${counted(model.window.events, "row")}`;
  if (model.window.converged === false) return ["warning", headline, "The descent ended short of the least-squares fit."];
  return unidentified.length ? ["warning", headline, `Not identified: ${unidentified.join(", ")}`] : ["good", headline];
}

function fitTiles({ window, passes, coefficients }) {
  return [
    ["Cost J", number(window.cost, 5), "half the mean squared error"],
    ["Typical error", typicalError(window.cost), "root mean square"],
    ["R²", number(window.r2, 4), counted(coefficients.length, "coefficient")],
    passes.number.length && ["Passes", count(passes.number.at(-1)), ""],
  ];
}

function showAlarms({ alarms, history }) {
  const item = (alarm) =>
    element("li", { className: alarm.active ? "bad" : "" },
      alarmSentence(alarm, history),
      element("small", {}, `${KIND_NAMES[alarm.kind]} · event ${count(alarm.event)}${alarm.active ? " · active" : ""}`));
  fill(find("#alarm-list"), ...(alarms.length ? alarms.map(item) : [element("li", { className: "empty" }, "None so far.")]));
}
