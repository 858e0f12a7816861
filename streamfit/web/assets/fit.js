// What only a fit's report has: its figures, the cost of each pass, and the fitted line.

const METHODS = { normal: "normal equations", batch: "batch descent", minibatch: "minibatch descent", sgd: "stochastic descent" };

function fitTiles(view) {
  const { model: { window, passes, coefficients, penalty }, method, loss } = view;
  const steps = method.rate == null ? [] : [`learning rate ${number(method.rate)}`, `${count(passes.number.at(-1))} passes`];
  const notes = [...steps, method.l2 > 0 && `l2\u00a0${method.l2}`];
  return [
    ["Cost J", number(window.cost + penalty, 5), penalty ? `with a penalty of ${number(penalty, 5)}` : loss.cost],
    loss.is_squared && ["Typical error", number(Math.sqrt(2 * window.cost)), "root mean square"],
    window.r2 != null && ["R²", number(window.r2, 4), counted(coefficients.length, "coefficient")],
    window.deviance_explained != null && ["Deviance explained", percent(window.deviance_explained), counted(coefficients.length, "coefficient")],
    ["Method", loss.is_squared || steps.length ? METHODS[method.name] : "maximum likelihood", notes.filter(Boolean).join(", ")],
    rejectsTile(view),
  ];
}

function showPasses({ passes }) {
  const [traces, vertical] = onCostScale([curve("J", passes.number, passes.cost, "sgd", { width: 2 })], passes.cost);
  draw(find("#passes .plot"), traces, {
    xaxis: axis({ dtick: passes.number.length < 10 ? 1 : undefined }, "pass"), yaxis: axis(vertical, "cost J"), hovermode: "x",
  });
}

function showLine({ line, latest }, target) {
  const order = line.x.map((_, i) => i).sort((a, b) => line.x[a] - line.x[b]);
  const [x, fitted] = [line.x, latest.predicted].map((values) => order.map((i) => values[i]));
  draw(find("#line .plot"), [cloud(line.x, latest.actual), curve("fit", x, fitted, "window", { width: 2.5 })], {
    xaxis: axis({}, line.feature), yaxis: axis({}, target),
  });
}
