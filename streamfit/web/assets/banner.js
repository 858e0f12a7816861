// The banner: every condition that holds, the gravest first. The server decides what they are.

function showBanner(conditions, model) {
  const line = ({ tone, headline, detail, key, alarm }) => {
    const own = alarm && alarmSentence(alarm, model?.key === key ? model.history : null);
    const isInHeadline = own && key == null && tone === "bad";
    return element("div", { className: `condition ${tone}` },
      element("strong", {}, isInHeadline ? `${headline}: ${own}` : headline),
      element("span", {}, key != null && keyLink(key), key != null && Boolean(own || detail) && ": ", !isInHeadline && own, !isInHeadline && own && ". ", detail),
      alarm && allMoves(alarm));
  };
  find("#verdict").className = (conditions.find(({ name, tone }) => name !== "ended" || tone !== "note") ?? conditions[0]).tone;
  fill(find("#verdict"), ...conditions.map(line));
  document.title = `${conditions[0].headline} · streamfit`;
}

/** Why there is no new view. `shownAt` is when the last one came. */
function showSilence(error, shownAt) {
  const age = shownAt ? `What you see is ${duration((Date.now() - shownAt) / 1000)} old, as it was ${moment(shownAt)}. ` : "";
  find("#freshness").textContent = "Stale";
  if (error.status === 401) {
    const button = element("button", { onclick: () => location.reload() }, "Sign in");
    return showBanner([{ tone: "warning", headline: "Sign in again", detail: element("span", {}, `The token is no longer accepted. ${age}`, button) }]);
  }
  const headline = error instanceof Refusal ? `Stale: ${error.message}` : "Stale: streamfit does not answer";
  showBanner([{ tone: "warning", headline, detail: `${age}The page keeps trying.` }]);
}
