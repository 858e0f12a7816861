// The contours of J in two coefficients, with the path that descent took.

const CONTOURS = 7;

/**
 * The 2 × 2 matrix M for which J = its minimum + ½ d'Md, a step d away in two coefficients.
 * Other slopes stay at their best values. The intercept, if it is not one of the two, follows
 * them, which centres the moments. The ridge penalty steepens J along each slope.
 */
function curvature({ indices, means, covariance, l2 }, across, up, hasIntercept) {
  const centred = hasIntercept && across !== 0 && up !== 0;
  const places = [across, up].map((index) => indices.indexOf(index));
  const penalty = (i, j) => (i === j && indices[i] !== 0 ? l2 : 0);
  return places.map((i) => places.map((j) => covariance[i][j] + (centred ? 0 : means[i] * means[j]) + penalty(i, j)));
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
  const plot = find("#contours .plot");
  const centre = pair.map((coefficient) => coefficient.window);
  const hasIntercept = model.coefficients.some(({ index }) => index === 0);
  const moments = curvature(model.surface, pair[0].index, pair[1].index, hasIntercept);
  const drawable = !centre.includes(null) && moments[0][0] * moments[1][1] > moments[0][1] ** 2;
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
  const titles = pair.map(({ name }, i) => distinct(name, [pair[1 - i].name], 28));
  draw(plot, [...rings, ...marks], {
    xaxis: axis({ range: extent(rings[0].x, 0.03), showgrid: false }, titles[0]),
    yaxis: axis({ range: extent(rings[0].y, 0.03), showgrid: false }, titles[1]),
  });
}

function showPairChoices(coefficients, pair, update) {
  const offered = coefficients.map(({ name }) => name);
  ["across", "up"].forEach((side, i) => {
    const select = find(`#${side}`);
    fill(select, ...offered.map((name, place) => element("option", { value: name }, distinct(name, offered.slice(Math.max(0, place - 1), place + 2), 20))));
    if (document.activeElement !== select) select.value = pair[i]?.name;
    select.onchange = () => {
      const names = pair.map(({ name }) => name);
      update({ pair: names.includes(select.value) ? names.reverse() : names.with(i, select.value) });
    };
  });
}

/** The two coefficients of these names, or else two that the window identifies: slopes if there are two. */
function chosenPair(coefficients, names) {
  const chosen = names?.map((name) => coefficients.find((coefficient) => coefficient.name === name));
  if (chosen?.every(Boolean)) return chosen;
  const rank = ({ window, index }) => 2 * (window == null) + (index === 0);
  const pair = coefficients.toSorted((a, b) => rank(a) - rank(b)).slice(0, 2);
  return pair[1]?.index === 0 ? pair.reverse() : pair;
}
