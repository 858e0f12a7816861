// Numbers and times as words, and elements made of text.
// Names and keys come from users' events, so nothing on the page is ever parsed as HTML.

const find = (selector) => document.querySelector(selector);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Replace children only if they differ, so that a refresh keeps focus and selected text. */
function fill(parent, ...children) {
  const next = element("div", {}, ...children);
  if (next.innerHTML !== parent.innerHTML) parent.replaceChildren(...next.childNodes);
}

/** Plotly reads tags and entities in its labels. */
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function number(value, digits = 3) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) return value.toExponential(digits - 1);
  if (size >= 10 ** digits) return count(Math.round(value));
  return value.toPrecision(digits);
}

const count = (value) => value.toLocaleString("en");

const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

function percent(share) {
  if (share == null) return "–";
  return `${Math.abs(share) < 0.1 ? (share * 100).toFixed(1) : number(share * 100, 2)}%`;
}

function duration(seconds) {
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.round(seconds / length)} ${unit}`;
}

/** "at 14:02:10", with the date unless it is today. */
function moment(milliseconds) {
  const date = new Date(milliseconds);
  const time = `at ${date.toLocaleTimeString("en-GB")}`;
  if (date.toDateString() === new Date().toDateString()) return time;
  return `on ${date.toLocaleDateString("en-GB", { dateStyle: "medium" })} ${time}`;
}

function tableRows(headings, rows) {
  const head = element("tr", {}, ...headings.map((text) => element("th", {}, text)));
  return [head, ...rows];
}

const tableRow = (cells, properties = {}) =>
  element("tr", properties, ...cells.map((cell) => element("td", {}, cell)));

/** Buttons of which one is pressed. `options` maps each label to its value. */
function showChoices(parent, options, chosen, choose) {
  const button = ([label, value]) =>
    element("button", { ariaPressed: value === chosen, onclick: () => choose(value) }, label);
  fill(parent, ...Object.entries(options).map(button));
}

function showPager(parent, first, size, total, turnTo) {
  if (total <= size && !first) return fill(parent);
  const button = (text, ariaLabel, to) =>
    element("button", { ariaLabel, disabled: to < 0 || to >= total, onclick: () => turnTo(to) }, text);
  const range = `${count(first + 1)}–${count(Math.min(first + size, total))} of ${count(total)}`;
  fill(parent, element("small", {}, range), button("‹", "Previous", first - size), button("›", "Next", first + size));
}
