// The page's state, and the loop that fetches a view and shows it.

const POLL_MILLISECONDS = 2000;

const NEW_MODEL = { show: [], feature: "", firstFeature: 0, pair: null, zoom: null };
const state = { axis: "time", span: null, ...NEW_MODEL };

let lastAddress = address();
let [lastView, lastAnswer, drawn] = [null, null, null];
let latestRequest = 0;
let timer;

const hasEnded = () => lastView?.conditions.some(({ name }) => name === "ended") ?? false;

function update(changes) {
  Object.assign(state, changes);
  drawn = null;
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  if (!isLive) return show(report.kind === "compare" ? report : reportView(address()));
  const request = ++latestRequest;
  const answer = await fetchView(address(), state.show, listedKeys).catch((error) => error);
  if (request !== latestRequest) return;
  timer = setTimeout(refresh, POLL_MILLISECONDS);
  document.body.classList.toggle("stale", answer instanceof Error && !hasEnded());
  if (answer instanceof Error) return hasEnded() ? show(lastViewAt(address())) : showSilence(answer, lastAnswer);
  [lastView, lastAnswer] = [answer, Date.now()];
  show(answer);
}

/** What is left of a process that has ended: its last view, which has the model of one key only. */
const lastViewAt = ({ key }) => (key === null || lastView.model?.key === key ? lastView : { ...lastView, model: null });

function show(view) {
  const { kind, table, model, conditions } = view;
  const liveness = isLive && `${hasEnded() ? "Ended" : "Live · updated"} ${moment(lastAnswer)}`;
  fill(find("#title"), view.title, view.target && ` · predicting ${view.target}`);
  fill(find("#freshness"), liveness || { replay: "Replay report · times in UTC", fit: "Fit report", compare: "Comparison" }[kind]);
  if (kind === "compare") return showComparison(view);
  document.body.classList.toggle("fit", kind === "fit");
  // Stay with this model when another becomes the worst.
  if (table && model && address().key === null) amendAddress({ key: model.key });
  showBanner(conditions, model);
  showTiles(kind === "fit" ? fitTiles(view) : serviceTiles(view, isLive && !hasEnded()), conditions);
  showRejects(view);
  if (section("#keys", table)) {
    showModels(view);
    find("#models").inert = hasEnded();
    if (section("#latest-alarms", isLive || view.alarm_count)) showAlarmList(find("#latest-alarms"), view.alarms, view.alarm_count, null);
  }
  if (section("#model-heading", table || (mayAct && model))) showModelHeading(view, hasEnded());
  showActions(model, mayAct && !hasEnded());
  if (section("#model", kind === "fit" || model?.events) && !document.hidden) showModel(view);
}

function showModel({ kind, model, loss, target }) {
  const { history, latest, coefficients } = model;
  const isFit = kind === "fit";
  const offered = coefficients.filter(({ index }) => isLive || index in (history?.thetas ?? {}));
  const found = offered.filter(({ name }) => matches(name, state.feature));
  const shown = found.slice(state.firstFeature, state.firstFeature + COEFFICIENT_PAGE);
  const pair = chosenPair(offered, state.pair);
  state.show = [...new Set([...shown, ...pair].map(({ index }) => index))];
  if (state.show.some((index) => !(index in history.thetas))) return hasEnded() || refresh();

  const layout = [colour("text"), document.body.clientWidth];
  const signature = JSON.stringify([model.key, model.events, model.cost, model.alarms, history?.started?.at(-1), layout]);
  if (signature === drawn) return;
  drawn = signature;
  const timeline = history && !isFit && new Timeline(model, state, update);
  // Each card, whether it has something to show, and what draws it. Those that show set the widths.
  const cards = [
    ["#thetas", timeline, () => showThetaPage(model, offered, found, shown, timeline)],
    ["#estimates", isFit || offered.length < coefficients.length, () => showEstimates(model, isFit)],
    ["#alarms", model.alarms?.length, () => showAlarmList(find("#alarms"), model.alarms, model.alarm_count, history)],
    ["#labels", timeline && latest.actual.length, () => showLabels(model, target)],
    ["#cost", timeline, () => showCosts(model, loss, timeline)],
    ["#gap", timeline && history.gap.some((gap) => gap != null), () => showGap(model, timeline)],
    ["#scores", !isFit, () => showScores(model, loss)],
    ["#terms", model.terms?.length > 1, () => showTerms(model)],
    ["#shapes", model.shapes?.length, () => showShapes(model)],
    ["#passes", model.passes?.cost.length, () => showPasses(model)],
    ["#line", model.line, () => showLine(model, target)],
    ["#pairs", latest?.actual.length && loss.name !== "logistic", () => showPairs(model, isFit)],
    ["#reliability", model.classification?.calibration.length, () => showReliability(model)],
    ["#contours", model.surface && pair.length === 2, () => (showPairChoices(offered, pair, update), showContours(model, pair, timeline || null))],
  ];
  cards.filter(([id, hasContent]) => section(id, hasContent)).forEach(([, , drawCard]) => drawCard());
}

function showThetaPage(model, offered, found, shown, timeline) {
  showAxisChoices(timeline, state, update);
  showPager(find("#feature-pager"), state.firstFeature, COEFFICIENT_PAGE, found.length, (firstFeature) => update({ firstFeature }));
  find("#feature-search").hidden = offered.length <= COEFFICIENT_PAGE && !state.feature;
  find("#thetas .legend .restart").hidden = !timeline.restarts.length;
  fill(find("#thetas h2 small"), cutShort(offered.length, model.coefficients.length, "first"));
  fill(find("#thetas .empty"), !found.length && `No feature matches “${state.feature}”.`);
  showThetas(model, shown, timeline);
}

function followAddress() {
  const { key, ...table } = address();
  const isNewModel = key !== lastAddress.key;
  if (Object.entries(table).some(([name, value]) => value !== lastAddress[name])) listedKeys = [];
  if (isNewModel) find("#feature-search").value = "";
  lastAddress = address();
  update(isNewModel ? NEW_MODEL : {});
}

find("#model-search").oninput = ({ target }) => amendAddress({ search: target.value, offset: 0 });
find("#feature-search").oninput = ({ target }) => update({ feature: target.value, firstFeature: 0 });
find("#sort-again").onclick = () => ((listedKeys = []), refresh());
find("#cancel").onclick = () => find("#confirm").close();
addEventListener("scroll", () => showTooltip([]));
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", refresh);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);
let lastWidth = document.body.clientWidth;
new ResizeObserver(() => lastWidth !== (lastWidth = document.body.clientWidth) && requestAnimationFrame(refresh)).observe(document.body);
refresh();
if (isLive) findOutWhetherAllowed().then(() => mayAct && refresh());
