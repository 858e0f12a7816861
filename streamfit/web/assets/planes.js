// The charts that do not run along the stream: the contours of J, predicted against actual,
// and for `fit` the cost of each pass and the fitted line.

const CONTOURS = 7;

/**
 * The 2 × 2 matrix M for which J = its minimum + ½ d'Md, a step d away in two coefficients.
 * Other slopes stay at their best values. The intercept, if it is not one of the two, follows
 * them, which centres the moments.
 */
function curvature({ indices, means, covariance }, across, up, hasIntercept) {
  const centred = hasIntercept && across !== 0 && up !== 0;
  const places = [across, up].map((index) => indices.indexOf(index));
  return places.map((i) => places.map((j) => covariance[i][j] + (centred ? 0 : means[i] * means[j])));
}

/** J is quadratic, so a contour is an ellipse: a circle, mapped by the inverse root of M. */
function ellipse([[a, b], [, c]], centre, rise) {
  const radius = Math.sqrt(2 * rise);
  const angles = Array.from({ length: 121 }, (_, i) => (i * Math.PI) / 60);
  const up = angles.map((angle) => (radius * Math.sin(angle)) / Math.sqrt(c - (b * b) / a));
  const across = angles.map((angle, i) => (radius * Math.cos(angle)) / Math.sqrt(a) - (b / a) * up[i]);
  return [across.map((step) => centre[0] + step), up.map((step) => centre[1] + step)];
}

function showContours(model, pair, timeline) {
  const plot = cardPlot("#contours", pair.length === 2);
  if (!plot) return;
  const centre = pair.map((coefficient) => coefficient.window);
  const hasIntercept = model.coefficients.some(({ index }) => index === 0);
  const moments = model.surface && curvature(model.surface, pair[0].index, pair[1].index, hasIntercept);
  const drawable = moments && !centre.includes(null) && moments[0][0] * moments[1][1] > moments[0][1] ** 2;
  plot.hidden = !drawable;
  find("#contours .empty").hidden = drawable;
  if (!drawable) return;

  const whole = pair.map(({ index }) => model.history.thetas[index].sgd);
  const isShown = (_, i) => (timeline?.scaling[i] ?? true) && whole.every((values) => values[i] != null);
  const path = whole.map((values) => values.filter(isShown));
  const riseAt = (x, y) => {
    const [dx, dy] = [x - centre[0], y - centre[1]];
    return (moments[0][0] * dx * dx + 2 * moments[0][1] * dx * dy + moments[1][1] * dy * dy) / 2;
  };
  const highest = Math.max(model.window.cost / 50, ...path[0].map((x, i) => riseAt(x, path[1][i]))) * 1.2 || 1;
  const rings = Array.from({ length: CONTOURS }, (_, i) => {
    const rise = highest * (1 - i / CONTOURS) ** 2;
    const ring = curve(`J is ${number(rise)} above its least`, ...ellipse(moments, centre, rise), "window");
    const line = { width: 1, color: faded("window", 0.45) };
    return { ...ring, line, fill: "toself", fillcolor: faded("window", 0.05), hoveron: "points", hovertemplate: `${ring.name}<extra></extra>` };
  });
  const marks = [
    curve("descent", ...path, "sgd"),
    dots("minimum", [centre[0]], [centre[1]], { symbol: "cross", size: 12, color: colour("window") }),
    dots("latest", ...path.map((values) => values.slice(-1)), { size: 8, color: colour("sgd"), line: { width: 1, color: colour("card") } }),
  ];
  draw(plot, [...rings, ...marks], {
    xaxis: axis({ range: extent(rings[0].x, 0.03), showgrid: false }, pair[0].name),
    yaxis: axis({ range: extent(rings[0].y, 0.03), showgrid: false }, pair[1].name),
  });
}

function showPairChoices(coefficients, pair, update) {
  ["across", "up"].forEach((side, i) => {
    const select = find(`#${side}`);
    fill(select, ...coefficients.map(({ name }) => element("option", { value: name }, name)));
    if (document.activeElement !== select) select.value = pair[i]?.name;
    select.onchange = () => {
      const names = pair.map(({ name }) => name);
      update({ pair: names.includes(select.value) ? names.reverse() : names.with(i, select.value) });
    };
  });
}

const cloud = (x, y) => ({ ...dots("", x, y, { size: 5, color: faded("sgd", 0.45) }), hoverinfo: "x+y" });

function showPairs({ pairs }, isFit) {
  const plot = cardPlot("#pairs", pairs?.actual.length);
  if (!plot) return;
  const many = pairs.actual.length;
  find("#pairs small").textContent = isFit ? counted(many, "row") : `latest ${counted(many, "event")}`;
  const range = extent([...pairs.actual, ...pairs.predicted], 0.05);
  const perfect = { ...curve("", range, range, "mean", { dash: "dash", width: 1 }), hoverinfo: "skip" };
  draw(plot, [perfect, cloud(pairs.actual, pairs.predicted)], {
    xaxis: axis({ range: [...range] }, "actual"), yaxis: axis({ range: [...range] }, "predicted"),
  });
}

function showPasses({ passes }) {
  const plot = cardPlot("#passes", passes?.cost.length);
  if (!plot) return;
  draw(plot, [curve("J", passes.number, passes.cost, "sgd", { width: 2 })], {
    xaxis: axis({ dtick: passes.number.length < 10 ? 1 : undefined }, "pass"), yaxis: axis(logScale(passes.cost), "cost J"), hovermode: "x",
  });
}

function showLine({ line, pairs }) {
  const plot = cardPlot("#line", line);
  if (!plot) return;
  const ends = [Math.min(...line.x), Math.max(...line.x)];
  const fitted = ends.map((x) => pairs.predicted[line.x.indexOf(x)]);
  draw(plot, [cloud(line.x, pairs.actual), curve("fit", ends, fitted, "window", { width: 2.5 })], {
    xaxis: axis({}, line.feature), yaxis: axis({}, line.target),
  });
}
