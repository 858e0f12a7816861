// The table of keyed models, and that of a fit's coefficients.

const TABLE_PAGE = 8;

const linkTo = (key) => `#${new URLSearchParams({ key })}`;

function modelState(row) {
  const state = (tone, text) => element("span", { className: `state ${tone}` }, text);
  if (row.alarms.some((alarm) => alarm.active)) return state("bad", "● alarm");
  if (row.above_baseline) return state("warning", "● worse than the mean");
  return row.young ? state("", "● young") : state("good", "● healthy");
}

function showModels({ rows, total }, shownKey, state, update) {
  const headings = ["Key", "State", "Events", "Running cost", "Share of the mean’s cost", "Gap", "Last alarm"];
  const line = (row) => {
    const key = row.unlinked ? row.key : element("a", { href: linkTo(row.key), title: row.key }, row.key || "(empty)");
    const alarm = row.alarms.length ? alarmSentence(row.alarms[0]) : "";
    const cells = [key, modelState(row), count(row.events), number(row.cost), percent(row.relative_cost), percent(row.gap), alarm];
    return tableRow(cells, row.key === shownKey ? { ariaCurrent: "true" } : {});
  };
  fill(find("#model-table"), ...tableRows(headings, rows.length ? rows.map(line) : [tableRow(["No key matches."])]));
  showPager(find("#model-pager"), state.offset, TABLE_PAGE, total, (offset) => update({ offset }));
}

function showModelHeading(key, model) {
  find("#model-key").textContent = key;
  find("#model-figures").textContent = model
    ? `${counted(model.events, "event")} · running cost ${number(model.running_cost)} · gap ${percent(model.gap)} · R²\u00a0${number(model.window.r2)}`
    : "This process has no model for this key.";
}

function showEstimates({ coefficients }) {
  const line = ({ name, sgd: fitted, error }) =>
    tableRow([name, fitted == null ? "not identified" : number(fitted, 6), number(error)]);
  fill(find("#estimate-table"), ...tableRows(["Feature", "Coefficient", "Standard error"], coefficients.map(line)));
}
