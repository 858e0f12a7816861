// The page's state, and the loop that fetches a view and shows it.
// A report answers the same requests from the data that it carries.

const POLL_MILLISECONDS = 2000;
const TIMEOUT_MILLISECONDS = 5000;
const COEFFICIENT_PAGE = 12;

// A file's times have no zone and are read as UTC, so a report shifts them to show as they were written.
const asWritten = (time) => time && time + new Date(time).getTimezoneOffset() * 60e3;
const revive = (name, value) => (!["time", "since_time"].includes(name) ? value : Array.isArray(value) ? value.map(asWritten) : asWritten(value));
const report = JSON.parse(find("#report").textContent, revive);
const isLive = report === null;
const linkedKey = () => new URLSearchParams(location.hash.slice(1)).get("key");

const NEW_MODEL = { show: [], firstFeature: 0, pair: null, zoom: null };
const state = { key: linkedKey(), search: "", offset: 0, feature: "", axis: "time", span: null, ...NEW_MODEL };

let lastAnswer = null;
let drawn = null;
let latestRequest = 0;
let timer;

function update(changes) {
  Object.assign(state, changes);
  drawn = null;
  refresh();
}

const matches = (text, search) => text.toLowerCase().includes(search.toLowerCase());

async function fetchView({ key, search, offset, show }) {
  const query = new URLSearchParams({ search, offset, show, ...(key === null ? {} : { key }) });
  // Not relative to the page's own address: that may hold a password, which fetch refuses.
  const address = new URL(`api/view?${query}`, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
  if (!response.ok) throw new Error(`it answered ${response.status}`);
  return response.json();
}

function reportView({ key, search, offset }) {
  const modelOf = (key) => report.models.find((model) => model.key === key);
  const found = report.table?.rows.filter((row) => matches(row.key, search));
  const rows = found?.slice(offset, offset + TABLE_PAGE).map((row) => ({ ...row, unlinked: !modelOf(row.key) }));
  return { ...report, table: found && { total: found.length, rows }, model: key === null ? report.models[0] : modelOf(key) };
}

async function refresh() {
  clearTimeout(timer);
  if (!isLive) return show(reportView(state));
  const request = ++latestRequest;
  const answer = await fetchView(state).catch((error) => error);
  if (request !== latestRequest) return;
  if (!document.hidden) timer = setTimeout(refresh, POLL_MILLISECONDS);
  document.body.classList.toggle("stale", answer instanceof Error);
  if (answer instanceof Error) return showStale();
  lastAnswer = Date.now();
  show(answer);
}

function showStale() {
  const age = lastAnswer && `What you see is ${duration((Date.now() - lastAnswer) / 1000)} old, as it was ${moment(lastAnswer)}.`;
  find("#freshness").textContent = "Stale";
  showVerdict(["warning", "Stale: streamfit does not answer", `${age ?? ""} The page keeps trying.`]);
}

function show(view) {
  const { service, table, model } = view;
  const isFit = !service;
  document.body.classList.toggle("fit", isFit);
  find("#title").textContent = view.title;
  find("#freshness").textContent = isLive ? `Live · updated ${moment(lastAnswer)}` : isFit ? "Fit report" : "Replay report · times in UTC";
  showVerdict(isFit ? fitVerdict(view) : verdict(view, isLive));
  showTiles(isFit ? fitTiles(model) : serviceTiles(view, isLive));

  find("#models").hidden = find("#model-heading").hidden = !table;
  if (table) {
    state.key ??= model.key; // Stay with this model when another becomes the worst.
    showModels(table, state.key, state, update);
    showModelHeading(state.key, model);
  }
  find("#model").hidden = !(isFit || model?.events);
  if (!find("#model").hidden) showModel(model, isFit);
}

function showModel(model, isFit) {
  const offered = model.coefficients.filter(({ index }) => isLive || index in model.history.thetas);
  const found = offered.filter(({ name }) => matches(name, state.feature));
  const shown = found.slice(state.firstFeature, state.firstFeature + COEFFICIENT_PAGE);
  const pair = chosenPair(offered);
  state.show = [...new Set([...shown, ...pair].map(({ index }) => index))];
  if (state.show.some((index) => !(index in model.history.thetas))) return refresh();

  const signature = JSON.stringify([model.key, model.events, model.alarms, colour("text")]);
  if (signature === drawn) return;
  drawn = signature;
  for (const id of ["#thetas", "#cost", "#gap", "#alarms"]) find(id).hidden = isFit;
  find("#estimates").hidden = !isFit;
  const timeline = isFit ? null : new Timeline(model, state, update);
  showPasses(model);
  showLine(model);
  showPairs(model, isFit);
  showPairChoices(offered, pair, update);
  showContours(model, pair, timeline);
  if (isFit) return showEstimates(model);
  showAxisChoices(model.history, timeline, state, update);
  showPager(find("#feature-pager"), state.firstFeature, COEFFICIENT_PAGE, found.length, (firstFeature) => update({ firstFeature }));
  find("#feature-search").hidden = offered.length <= COEFFICIENT_PAGE && !state.feature;
  showThetas(model, shown, timeline);
  showCosts(model, timeline);
  showGap(model, timeline);
  showAlarms(model);
}

/** The user's two coefficients, or else two that the window identifies: slopes if there are two. */
function chosenPair(coefficients) {
  const chosen = state.pair?.map((name) => coefficients.find((coefficient) => coefficient.name === name));
  if (chosen?.every(Boolean)) return chosen;
  const rank = ({ window, index }) => 2 * (window == null) + (index === 0);
  const pair = coefficients.toSorted((a, b) => rank(a) - rank(b)).slice(0, 2);
  return pair[1]?.index === 0 ? pair.reverse() : pair;
}

find("#model-search").oninput = ({ target }) => update({ search: target.value, offset: 0 });
find("#feature-search").oninput = ({ target }) => update({ feature: target.value, firstFeature: 0 });
addEventListener("hashchange", () => update({ key: linkedKey(), ...NEW_MODEL }));
document.addEventListener("visibilitychange", refresh);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);
refresh();
