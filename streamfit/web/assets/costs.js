// The costs beside their baselines, and the gap between the two fits.

const BASELINES = {
  mean: { short: "the mean", name: "predict the mean", tone: "mean", dash: "dash" },
  last_label: { short: "last label", name: "repeat the last label", tone: "last", dash: "dot" },
  last_period: { short: "last period", name: "repeat the last period", tone: "period", dash: "dashdot" },
};

const baselinesOf = ({ cost }) => Object.entries(BASELINES).filter(([name]) => cost.baselines[name] != null);

function showCosts(model, loss, timeline) {
  const { history } = model;
  const traces = [
    ...baselinesOf(model).map(([key, { name, tone, dash }]) => curve(name, timeline.x, history[`${key}_baseline_cost`], tone, { dash, width: 1.2 })),
    curve("window fit", timeline.x, history.window_cost, "window"),
    curve("running", timeline.x, history.running_cost, "sgd", { width: 2 }),
  ].filter(({ y }) => y.some((cost) => cost != null));
  fill(find("#cost h2 small"), loss.cost);
  find("#cost .legend .window").hidden = !loss.is_squared;
  find("#cost .legend .period").hidden = model.cost.baselines.last_period == null;
  timeline.draw(find("#cost .plot"), ...onCostScale(traces, timeline.visible(...traces.map(({ y }) => y))));
}

/** An exact fit costs 0, which a logarithmic axis would leave out. So it is drawn along a floor. */
function onCostScale(traces, scaling) {
  const floor = Math.max(...scaling, 0) * 1e-9;
  if (!floor) return [traces, { range: [-0.05, 1] }];
  const floored = (costs) => costs.map((cost) => (cost == null ? null : Math.max(cost, floor)));
  const hovertemplate = "%{customdata:.5~g}";
  return [traces.map((trace) => ({ ...trace, y: floored(trace.y), customdata: trace.y, hovertemplate })), logScale(floored(scaling))];
}

function showGap({ history }, timeline) {
  const trace = { ...curve("gap", timeline.x, history.gap, "sgd"), fill: "tozeroy", fillcolor: faded("sgd", 0.12) };
  const range = extent([0, 0.05, ...timeline.visible(history.gap)], 0.06);
  timeline.draw(find("#gap .plot"), [trace], { range, tickformat: ",.3~p", hoverformat: ",.1%" });
}

function showScores(model, loss) {
  const { cost } = model;
  const baseline = ([key, { name }]) => tableRow([name, number(cost.baselines[key]), number(cost.lifetime_baselines[key])]);
  fill(find("#scores h2 small"), loss.cost);
  fill(find("#scores table"), headingRow(["", "Of late", "All events"]), tableRow(["this model", number(cost.running), number(cost.mean)]), ...baselinesOf(model).map(baseline));
  const errors = `Over all events, the root mean square error is ${number(cost.rmse)} and the mean absolute error ${number(cost.mae)}.`;
  const coverage = cost.coverage != null && ` The 90% intervals held ${percent(cost.coverage)} of the labels.`;
  fill(find("#scores p"), cost.rmse != null && !model.classification && errors, coverage);
}
