// The table of keyed models. Its figures are live, but its rows stay where a hand expects them.

const TABLE_PAGE = 8;
const COLUMNS = { key: "Key", worst: "State", events: "Events", cost: "Running cost", relative_cost: "Of the mean’s", gap: "Gap", alarms: "Alarms" };
const STATES = {
  drift: ["bad", "drift"],
  bad_values: ["bad", "bad values"],
  worse_than_mean: ["warning", "worse than the mean"],
  worse_than_last_label: ["warning", "worse than the last label"],
  worse_than_last_period: ["warning", "worse than the last period"],
  costly: ["warning", "far costlier than most"],
  paused: ["warning", "paused"],
  constant: ["", "constant"],
  young: ["", "young"],
};

/** The keys in the table, top down. Empty it to have the table sorted anew. */
let listedKeys = [];

function modelState({ states, alarms }) {
  const quiet = alarms && !isLive ? ["warning", "earlier alarm"] : ["good", "healthy"];
  const told = states.length ? states.map((state) => STATES[state]) : [quiet];
  return element("span", { className: `state ${told[0][0]}` }, `●\u00a0${told.map(([, text]) => text).join(", ")}`);
}

/** The rows as they stand, unless they miss a key that belongs: one in trouble, or one that fits. */
function rowsToShow({ rows, others }) {
  const byKey = new Map([...rows, ...others].map((row) => [row.key, row]));
  const kept = listedKeys.filter((key) => byKey.has(key)).map((key) => byKey.get(key));
  const missing = rows.filter((row) => !kept.includes(row));
  const isNews = missing.some(({ states }) => states.some((state) => STATES[state][0] === "bad"));
  if (isNews && !find("#model-table").matches(":hover, :focus-within")) return rows;
  return [...kept, ...missing].slice(0, TABLE_PAGE);
}

function showModels({ table, model_count: all }) {
  const { key: chosen, search, sort, order, offset } = address();
  const rows = rowsToShow(table);
  listedKeys = rows.map(({ key }) => key);
  const heading = ([name, text]) => {
    const first = ["key", "worst"].includes(name) ? "asc" : "desc";
    const onclick = () => amendAddress({ sort: name, order: name !== sort ? first : order === "asc" ? "desc" : "asc", offset: 0 });
    return element("th", name === sort ? { ariaSort: `${order}ending` } : {}, element("button", { onclick }, text));
  };
  const line = (row) => {
    const cells = [keyLink(row.key, listedKeys), modelState(row), count(row.events), number(row.cost), percent(row.relative_cost), percent(row.gap), count(row.alarms)];
    const onclick = ({ target, currentTarget }) => target.closest("a") || currentTarget.querySelector("a").click();
    return tableRow(cells, { onclick, ...(row.key === chosen && { ariaCurrent: "true" }) });
  };
  fill(find("#model-table"), element("tr", {}, ...Object.entries(COLUMNS).map(heading)), ...rows.map(line));
  fill(find("#models .empty"), !rows.length && (search ? `No key matches “${search}”.` : "There are no more keys."));
  fill(find("#models h2 small"), !isLive && cutShort(report.models.length, all, "costliest"));
  find("#sort-again").style.visibility = rows.some((row, i) => row !== table.rows[i]) ? "visible" : "hidden";
  if (document.activeElement !== find("#model-search")) find("#model-search").value = search;
  showPager(find("#model-pager"), offset, TABLE_PAGE, table.total, (offset) => amendAddress({ offset }));
}

function showModelHeading({ model, table, loss, other_workers: hasOthers }, hasEnded) {
  const absent = hasEnded ? "The process has ended, and the page has only the model that it showed last."
    : hasOthers ? "This worker has no model for this key. Another worker of its group may have it."
    : isLive ? "This process has no model for this key."
    : `This report has ${counted(report.models.length, "key")}, and this is not one of them.`;
  const figures = model && [
    counted(model.events, "event"), `running cost ${number(model.cost.running)}`, `gap ${percent(model.gap)}`,
    loss.is_squared && windowR2(model), model.classification && `accuracy ${percent(model.classification.accuracy)}`,
    model.classification && `AUC ${number(model.classification.auc)}`, !model.history && "the report had no room for its charts",
  ];
  fill(find("#model-key"), table ? address().key : "Model");
  fill(find("#model-figures"), table && (model ? figures.filter(Boolean).join(" · ") : absent));
}
