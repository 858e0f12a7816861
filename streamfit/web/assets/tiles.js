// The row of figures under the banner. A tile is [label, value, note, the condition that colours it].

const LATE_OUTCOMES = { expired: "got no label", defaulted: "got the default label", orphan: "got no features", repeat: "came twice" };

function showTiles(tiles, conditions = []) {
  const tile = ([label, value, note, condition]) =>
    element("div", { className: `card tile ${conditions.find(({ name }) => name === condition)?.tone ?? ""}` },
      small(label), element("strong", {}, value), small(note));
  fill(find("#tiles"), ...tiles.filter(Boolean).map(tile));
}

function serviceTiles(view, isRunning) {
  const { summary, table, model, lag, loss, overall, unsaved_seconds: unsaved } = view;
  const { events, challenger } = summary;
  const single = !table && model?.events > 0;
  const late = Object.entries(LATE_OUTCOMES).filter(([name]) => events[name]).map(([name, what]) => `${count(events[name])} ${what}`);
  const split = view.split_keys ? `, ${counted(view.split_keys, "split key")}` : "";
  const baselines = (costs) => Object.entries(costs).filter(([, cost]) => cost != null).map(([name, cost]) => `${BASELINES[name].short} ${number(cost)}`).join(", ");
  const yesNo = single && model.classification;
  return [
    table && [view.other_workers ? "Models on this worker" : "Models", count(view.model_count), `${count(view.in_alarm)} in alarm${split}`],
    single && ["Running cost", number(model.cost.running), loss.cost],
    !isLive && ["Cost over all events", number(overall.cost), baselines(overall.baselines)],
    yesNo && ["Accuracy", percent(yesNo.accuracy), `AUC ${number(yesNo.auc)}`],
    single && ["Gap", percent(model.gap), loss.is_squared ? `window fit ${number(model.window.cost)}, ${windowR2(model)}` : "to the window fit"],
    challenger && ["Challenger’s cost", number(challenger.cost.running), challenger.name],
    isRunning ? ["Events a second", number(view.rate, 2), `${count(events.learned)} learned`] : ["Events learned", count(events.learned), `to predict ${view.target}`],
    isLive && lag.length > 0 && ["Lag", count(sum(lag)), `offsets, in ${counted(lag.length, "partition")}`, "lagging"],
    isRunning && unsaved != null && ["Checkpoint", `${duration(unsaved)} ago`, "", "unsaved"],
    events.waiting != null && ["Waiting for their pair", count(events.waiting), late.join(", ") || "none was lost", "labels_not_learned"],
    rejectsTile(view),
  ];
}

/** The window fit explains only what the terms with cells leave of the labels. */
const windowR2 = ({ window, terms }) => `R²\u00a0${number(window.r2)}${terms.some(({ cells }) => cells) ? " after curves, seasons and levels" : ""}`;

function rejectsTile({ summary, rejects }) {
  const total = sum(Object.values(summary.rejects));
  if (isLive && total) return ["Rejected lately", percent(rejects.share), `${count(total)} in all`, "rejecting"];
  return ["Rejected", count(total), total ? percent(rejects.share) : "", "rejecting"];
}
