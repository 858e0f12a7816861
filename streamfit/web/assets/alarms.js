// Alarms in words: those of one model, and the latest of all.

const KIND_NAMES = { coefficients: "Coefficients moved", noise: "Noise changed", inputs: "Inputs shifted", burst: "Burst of bad values", effects: "Effects moved" };
const MOVES_IN_A_SENTENCE = 3;

/** What moved, and when. Both moments are times, or else both are events, so that they compare. */
function alarmSentence({ sentence, event, time, since, since_time: sinceTime }, history) {
  const times = history && timesOf(history);
  const timeOf = (event) => (times ? interpolate(history, times, event) : null);
  const noticed = time ?? timeOf(event);
  const atEvent = `at event ${count(event)}`;
  if (since == null) return `${sentence} ${noticed == null ? atEvent : moment(noticed)}`;
  const began = time == null ? timeOf(since) : sinceTime;
  if (began == null || noticed == null) return `${sentence}, since about event ${count(since)}, noticed ${atEvent}`;
  if (moment(began) === moment(noticed)) return `${sentence} ${moment(noticed)}`;
  return `${sentence}, since about ${moment(began).replace(/^(at|on) /, "")}, noticed ${moment(noticed)}`;
}

const allMoves = ({ moves }) =>
  moves.length > MOVES_IN_A_SENTENCE &&
  element("details", {}, element("summary", {}, `All ${moves.length} that moved`), ...moves.map((move) => element("div", {}, move)));

function showAlarmList(card, alarms, total, history) {
  const keys = alarms.map(({ key }) => key ?? "");
  const item = (alarm) => {
    const age = isLive && alarm.clock && `${duration((Date.now() - alarm.clock) / 1000)} ago`;
    const notes = [KIND_NAMES[alarm.kind], `event ${count(alarm.event)}`, age, alarm.active && "active"];
    return element("li", { className: alarm.active ? "bad" : "" },
      element("span", {}, alarm.key != null && keyLink(alarm.key, keys), alarm.key != null && ": ", alarmSentence(alarm, history)),
      allMoves(alarm), small(notes.filter(Boolean).join(" · ")));
  };
  const none = element("li", { className: "empty" }, total ? "None of late. Each model lists its earlier ones." : "None so far.");
  fill(card.querySelector("h2 small"), (alarms.length && cutShort(alarms.length, total, "latest")) || "latest first");
  fill(card.querySelector("ol"), ...(alarms.length ? alarms.map(item) : [none]));
}
