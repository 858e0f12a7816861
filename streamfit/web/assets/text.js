// Numbers, names and times as words.

const DAY = 86400e3;

const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** A name of at most `most` letters. What it loses first is the start that it shares with others. */
function distinct(name, others, most) {
  if (name.length <= most) return name;
  const sharedWith = (other) => (other === name ? 0 : name.split("").findIndex((letter, i) => letter !== other[i]));
  const shared = others.reduce((longest, other) => Math.max(longest, sharedWith(other)), 0);
  const start = Math.min(shared - 6, name.length - most + 7);
  return shortened(start > 7 ? `${name.slice(0, 6)}…${name.slice(start)}` : name, most);
}

const matches = (text, search) => text.toLowerCase().includes(search.toLowerCase());

const count = (value) => value.toLocaleString("en");

const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

const sum = (values) => values.reduce((total, value) => total + value, 0);

function number(value, digits = 3) {
  if (value == null) return "–";
  const size = Math.abs(Number(value.toPrecision(digits)));
  if (size === 0) return "0";
  if (size < 1e-4 || size >= 1e9) return value.toExponential(digits - 1);
  return size >= 10 ** digits ? count(Math.round(value)) : value.toPrecision(digits);
}

/** Nearly all is never rounded to all. */
function percent(share) {
  if (share == null) return "–";
  if (share > 0.99 && share < 1) return `${(Math.floor(share * 1000) / 10).toFixed(1)}%`;
  return `${Math.abs(share) < 0.1 ? (share * 100).toFixed(1).replace("-0.0", "0.0") : number(share * 100, 2)}%`;
}

function duration(seconds) {
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.round(Math.max(0, seconds) / length)} ${unit}`;
}

/**
 * A moment as the clock on the wall reads, in milliseconds. A report's clock is UTC, so that a
 * file's times show as they were written. So does a plain date, which is read as midnight in UTC.
 */
const onTheWall = (time, isDate = time % DAY === 0) => (isLive && !isDate ? time - new Date(time).getTimezoneOffset() * 60e3 : time);

/** "at 14:02:10", with the date unless it is today. */
function moment(milliseconds) {
  const wall = new Date(onTheWall(milliseconds));
  const date = (of) => of.toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });
  if (milliseconds % DAY === 0) return `on ${date(wall)}`;
  const time = `at ${wall.toLocaleTimeString("en-GB", { timeZone: "UTC" })}`;
  return isLive && date(wall) === date(new Date(onTheWall(Date.now()))) ? time : `on ${date(wall)} ${time}`;
}
