// Which terms matter most, and the shapes of those that have cells.

function showTerms({ terms, term_count: total }) {
  const [most, names] = [terms[0].importance || 1, terms.map(({ name }) => name)];
  const line = ({ name, kind, importance }) =>
    tableRow([element("span", { title: `${name}, a ${kind}` }, distinct(name, names, 80)), element("meter", { value: (importance ?? 0) / most }), number(importance)]);
  fill(find("#terms h2 small"), cutShort(terms.length, total, "largest") || "by the size of their effect");
  fill(find("#terms table"), ...terms.map(line));
}

function showShapes({ shapes, shape_count: total }) {
  fill(find("#shapes h2 small"), cutShort(shapes.length, total, "largest"));
  const cards = smallCharts(find("#shape-grid"), shapes.length);
  const names = shapes.map(({ name }) => name);
  shapes.forEach(({ name, cells, shown }, i) => {
    Object.assign(cards[i].querySelector("h3"), { textContent: distinct(name, names, 80), title: name });
    fill(cards[i].querySelector(".values"), small(cutShort(shown.length, cells, "largest")));
  });
  shapes.forEach((term, i) => {
    const column = (name) => term.shown.map((cell) => cell[name]);
    const places = term.fields.map((_, field) => column("at").map((at) => at[field]));
    const drawing = (term.is_whole && { cross: drawCross, curve: drawProfile, season: drawProfile }[term.kind]) || drawLevels;
    drawing(cards[i].querySelector(".plot"), term, places, column("effect"), column("std_error"));
  });
}

const tickTexts = (places) => places.map((place) => (typeof place === "number" ? number(place) : plain(distinct(place, places, 18))));

/** A curve along its knots, or a season along its phases. */
function drawProfile(plot, { kind, fields }, [places], effects, errors) {
  const x = kind === "curve" ? places : places.map(plain);
  const along = kind === "curve" ? axis({ type: "linear" }, fields[0]) : axis({ type: "category", ...fewTicks(plot, 110), range: [0, x.length - 1] });
  draw(plot, [errorBand(x, effects, errors, "sgd"), curve("effect", x, effects, "sgd")], { xaxis: along, yaxis: axis({ hoverformat: ".4~g" }), hovermode: "x unified" });
}

/** A bar for each cell, the highest on top. */
function drawLevels(plot, { shown }, _, effects, errors) {
  const places = shown.map(({ at }) => at.map((part) => (typeof part === "number" ? number(part) : part)).join(", "));
  const ranks = effects.map((_, i) => i).sort((a, b) => effects[a] - effects[b]);
  const ordered = (values) => ranks.map((i) => values[i]);
  const y = ranks.map((_, place) => place);
  const error_x = { array: ordered(errors).map((error) => 2 * error), thickness: 1, width: 0, color: colour("muted") };
  const bars = { name: "effect", type: "bar", orientation: "h", x: ordered(effects), y, error_x, marker: { color: faded("sgd", 0.7) } };
  draw(plot, [{ ...bars, customdata: ordered(places).map((place) => plain(place)), hovertemplate: "%{customdata}: %{x:.4~g}<extra></extra>" }], {
    xaxis: axis({ zeroline: true, zerolinecolor: colour("muted") }), yaxis: axis({ tickvals: y, ticktext: ordered(tickTexts(places)), showgrid: false }),
  });
}

function drawCross(plot, { fields }, places, effects) {
  const side = (values, name, ticks) => {
    const steps = [...new Set(values)];
    if (typeof steps[0] === "number") steps.sort((a, b) => a - b);
    const isTick = (_, i) => i % Math.ceil(steps.length / ticks) === 0;
    const labels = { tickangle: 0, tickvals: steps.map((_, i) => i).filter(isTick), ticktext: tickTexts(steps).filter(isTick), showgrid: false };
    return [values.map((value) => steps.indexOf(value)), axis(labels, name)];
  };
  const [[x, xaxis], [y, yaxis]] = places.map((values, i) => side(values, fields[i], i ? 7 : Math.floor(plot.clientWidth / 80)));
  const colorscale = [[0, colour("window")], [0.5, colour("page")], [1, colour("sgd")]];
  const cells = { name: "effect", type: "heatmap", x, y, z: effects, zmid: 0, colorscale, colorbar: { thickness: 8, outlinewidth: 0 }, hovertemplate: "%{z:.4~g}<extra></extra>" };
  draw(plot, [cells], { xaxis, yaxis });
}
