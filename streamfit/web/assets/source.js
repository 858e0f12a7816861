// Where a view comes from: the server, or else the data that a report carries.

const report = JSON.parse(document.querySelector("#report").textContent);
const isLive = report === null;

const TIMEOUT_MILLISECONDS = 5000;
const PAGE_NAME = Math.random().toString(36).slice(2);

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function ask(path, settings = {}) {
  // Not relative to the page's own address: that may hold a password, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  // With this header, a wrong token gets a plain refusal and no password dialog.
  const headers = { "X-Requested-With": "fetch", "Content-Type": "application/json" };
  const response = await fetch(url, { headers, ...settings });
  if (response.ok) return response.json();
  const answer = await response.json().catch(() => ({}));
  throw new Refusal(response.status, answer.error ?? `it answered ${response.status}`);
}

function fetchView({ key, ...table }, show, listed) {
  const query = new URLSearchParams({ ...table, show, listed: JSON.stringify(listed), page: PAGE_NAME, ...(key === null ? {} : { key }) });
  return ask(`api/view?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
}

function reportView({ key, search, sort, order, offset }) {
  const model = key === null || !report.table ? report.models[0] : report.models.find((model) => model.key === key);
  if (!report.table) return { ...report, model };
  const sign = order === "desc" ? -1 : 1;
  const value = (row) => (sort === "worst" ? -row.states.filter((state) => STATES[state][0]).length : row[sort]);
  const compare = (a, b) => (a === null) - (b === null) || sign * ((a > b) - (a < b));
  const found = report.table.rows.filter((row) => matches(row.key, search)).sort((a, b) => compare(value(a), value(b)));
  return { ...report, table: { total: found.length, rows: found.slice(offset, offset + TABLE_PAGE), others: [] }, model };
}
