// Why events were rejected, with the latest of them. It opens by itself when they become a condition.

let wasRejecting = false;

function showRejects({ summary, rejects, conditions }) {
  const reasons = Object.entries(summary.rejects).sort(([, a], [, b]) => b - a);
  const card = section("#rejects", reasons.length);
  if (!card) return;
  const isRejecting = conditions.some(({ name }) => name === "rejecting");
  if (isRejecting !== wasRejecting) card.open = wasRejecting = isRejecting;
  const item = ({ file, line, topic, partition, offset, detail, value }) =>
    element("li", {}, detail, small(file == null ? `${topic}, partition ${partition}, offset ${offset}` : `${file}, line ${line}`), element("code", {}, value));
  fill(card.querySelector("small"), reasons.map(([reason, many]) => `${count(many)} ${reason.replaceAll("_", " ")}`).join(", "));
  const none = element("li", { className: "empty" }, "None since this process started.");
  fill(card.querySelector("ol"), ...(rejects.samples.length ? rejects.samples.toReversed().map(item) : [none]));
}
