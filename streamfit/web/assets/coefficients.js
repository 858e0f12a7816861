// The coefficients: a chart of each along the stream, or where there is none, a table.

const COEFFICIENT_PAGE = 12;

const unestimated = ({ reference }) => (reference ? "reference level" : "not identified");

function showThetas(model, shown, timeline) {
  const names = model.coefficients.map(({ name }) => name);
  const cards = smallCharts(find("#theta-grid"), shown.length);
  shown.forEach((coefficient, i) => {
    const { name, sgd, window, error } = coefficient;
    cards[i].classList.toggle("bad", model.alarms.some((alarm) => alarm.active && moves(alarm, name)));
    Object.assign(cards[i].querySelector("h3"), { textContent: distinct(name, names, 56), title: name });
    const fitted = window == null ? unestimated(coefficient) : number(window) + (error == null ? "" : ` ± ${number(2 * error, 2)}`);
    fill(cards[i].querySelector(".values"), element("b", {}, number(sgd)), element("span", {}, fitted));
  });
  shown.forEach((coefficient, i) => drawTheta(cards[i].querySelector(".plot"), coefficient, model.history.thetas[coefficient.index], timeline));
}

const moves = (alarm, name) => alarm.kind === "coefficients" && alarm.moved.some((move) => move.feature === name);

function drawTheta(plot, { name, window, error }, past, timeline) {
  const lines = [curve("window fit", timeline.x, past.window, "window"), curve("SGD", timeline.x, past.sgd, "sgd")];
  // Leave room for several standard errors, or a steady coefficient's noise would look like drift.
  // An exact fit has none, and its rounding would.
  const margin = Math.max(12 * error, Math.abs(window) * (error > Math.abs(window) * 1e-6 ? 0 : 0.01));
  const range = extent([...timeline.visible(past.sgd, past.window), ...(window == null ? [] : [window - margin, window + margin])], 0.15);
  timeline.draw(plot, [errorBand(timeline.x, past.window, past.error, "window"), ...lines], { range }, (alarm) => moves(alarm, name));
}

function showEstimates({ coefficients }, isFit) {
  const estimate = (value, coefficient) => (value == null ? unestimated(coefficient) : number(value, 6));
  const line = (each) => tableRow([each.name, estimate(each.sgd, each), ...(isFit ? [] : [estimate(each.window, each)]), number(each.error)]);
  const headings = ["Feature", ...(isFit ? ["Coefficient"] : ["SGD", "Window fit"]), "Standard error"];
  fill(find("#estimate-table"), headingRow(headings), ...coefficients.map(line));
}
