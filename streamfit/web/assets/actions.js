// Pause, reset and rollback, for a user who has the token. Each is confirmed in a dialog.

const ACTIONS = {
  pause: ["Pause", "It goes on predicting and being scored, but learns nothing until it is resumed."],
  resume: ["Resume", "It learns again, from the next event."],
  reset: ["Reset", "It forgets all that it has learned, and starts afresh. A rollback undoes this."],
  rollback: ["Roll back", "It returns to an earlier checkpoint, and forgets the events since."],
};

let mayAct = false;

async function findOutWhetherAllowed() {
  mayAct = (await ask("api/actions").catch(() => null))?.allowed ?? false;
}

function showActions(model, areOffered) {
  const offered = areOffered && model ? [model.paused ? "resume" : "pause", "reset", "rollback"] : [];
  fill(find("#actions"), ...offered.map((action) => element("button", { onclick: () => confirmAction(action, model.key) }, `${ACTIONS[action][0]}…`)));
  const done = model?.actions?.toReversed() ?? [];
  const item = ({ action, time, by, to }) =>
    element("li", {}, `${ACTIONS[action]?.[0] ?? action} ${moment(Date.parse(time))}`, to && `, to the checkpoint ${moment(Date.parse(to))}`, small(`by ${by}`));
  if (section("#repairs", done.length)) fill(find("#repairs ol"), ...done.map(item));
}

async function confirmAction(action, key) {
  const [dialog, [verb, effect]] = [find("#confirm"), ACTIONS[action]];
  const [choice, proceed] = [find("#snapshot"), find("#proceed")];
  const tell = (problem) => fill(find("#refusal"), problem);
  fill(dialog.querySelector("h2"), `${verb} ${key == null ? "the model" : `the model of ${key}`}?`);
  fill(find("#effect"), effect);
  fill(proceed, verb);
  tell(null);
  choice.parentNode.hidden = true;
  proceed.disabled = action === "rollback";
  proceed.onclick = async () => {
    proceed.disabled = true;
    const body = JSON.stringify({ action, key, ...(action === "rollback" && { to: choice.value }) });
    await ask("api/actions", { method: "POST", body }).then(() => dialog.close(), (error) => tell(error.message));
    proceed.disabled = false;
    update({});
  };
  dialog.showModal();
  if (action === "rollback") await offerSnapshots(key).catch((error) => tell(error.message));
}

async function offerSnapshots(key) {
  const { snapshots } = await ask(`api/actions?${new URLSearchParams(key == null ? {} : { key })}`);
  if (!snapshots.length) throw new Error("There is no earlier checkpoint yet.");
  const option = ({ time, before, events }) => {
    // A checkpoint counts the events of all its keys.
    const notes = [moment(Date.parse(time)), key == null && events != null && counted(events, "event"), before && `before a ${before}`];
    return element("option", { value: time }, notes.filter(Boolean).join(", "));
  };
  find("#snapshot").replaceChildren(...snapshots.map(option));
  find("#snapshot").parentNode.hidden = find("#proceed").disabled = false;
}
