// The report of `compare`: each try's figures beside the baselines, and along the stream.

const SCORES = { rmse: "RMSE", mae: "MAE", log_loss: "Log loss", deviance: "Deviance", accuracy: "Accuracy", auc: "AUC", coverage: "Coverage" };
const VERDICTS = { worse: "more than noise", noise: "may be noise", same: "the same predictions", "too few": "too few events to tell" };
const TRY_TONES = ["sgd", "window", "good", "last", "period", "alarm", "mean"];

const score = (name, value) => (["accuracy", "coverage"].includes(name) && value != null ? `${(value * 100).toFixed(2)}%` : number(value, 4));

function showComparison({ conditions, tries, notes, ranked_by: ranking, curve_events: ends }) {
  showBanner(conditions);
  section("#comparison", true);
  const columns = Object.keys(SCORES).filter((name) => tries.some((each) => each[name] != null));
  const scores = (figures) => columns.map((name) => score(name, figures?.[name]));
  const against = ({ error, gap }) => error ?? (gap ? [gap.share != null && `+${percent(gap.share)}`, VERDICTS[gap.verdict]].filter(Boolean).join(", ") : "the best");
  const line = (each) => tableRow([each.name, against(each), ...scores(each), number(each.seconds, 2), number(each.megabytes, 2)]);
  const baseline = ([name, figures]) => tableRow([BASELINES[name].name, "a baseline", ...scores(figures), "", ""], { className: "empty" });
  const headings = ["Try", "Against the best", ...columns.map((name) => SCORES[name]), "CPU s", "MB"];
  fill(find("#tries table"), headingRow(headings), ...tries.map(line), ...Object.entries(tries[0].baselines ?? {}).map(baseline));
  fill(find("#tries ul"), ...notes.map((note) => element("li", {}, note)));

  const drawn = tries.filter((each) => each.curve?.length);
  if (!section("#stretches", drawn.length)) return;
  const tone = (i) => TRY_TONES[i % TRY_TONES.length];
  const traces = drawn.map((each, i) => curve(plain(each.name), ends, each.curve, tone(i), { dash: i < TRY_TONES.length ? "solid" : "dot" }));
  fill(find("#stretches h2"), `${SCORES[ranking]} in each stretch of the stream`);
  fill(find("#stretches .legend"), ...drawn.map(({ name }, i) => element("span", { className: tone(i) }, name)));
  const [floored, vertical] = onCostScale(traces, drawn.flatMap((each) => each.curve.slice(each.curve.length >> 4)));
  draw(find("#stretches .plot"), floored.toReversed(), { xaxis: axis({ hoverformat: "," }, "scored events"), yaxis: axis(vertical), hovermode: "x unified" });
}
