// What the address says: the key, and how the table is searched, sorted and turned.
// So a copied address opens the same view, and Back returns to the last.

const UNSAID = { key: null, search: "", sort: isLive ? "worst" : "cost", order: isLive ? "asc" : "desc", offset: 0 };
const ORDERS = ["worst", "key", "events", "cost", "relative_cost", "gap", "alarms"];

function address() {
  const said = { ...UNSAID, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  return {
    key: said.key,
    search: said.search,
    sort: ORDERS.includes(said.sort) ? said.sort : UNSAID.sort,
    order: said.order === "desc" ? "desc" : "asc",
    offset: Math.min(Math.max(0, parseInt(said.offset) || 0), 1e9),
  };
}

function linkTo(changes) {
  const said = Object.entries({ ...address(), ...changes }).filter(([name, value]) => value !== UNSAID[name]);
  return `#${new URLSearchParams(said)}`;
}

/** Change the address without a step for Back. */
const amendAddress = (changes) => location.replace(linkTo(changes));

function keyLink(key, others = []) {
  // On a phone the model is off the screen.
  const onclick = () => {
    if (find("#model-heading").getBoundingClientRect().top > innerHeight * 0.7) find("#model-heading").scrollIntoView();
  };
  return element("a", { href: linkTo({ key }), title: key, onclick }, distinct(key, others, 48) || "(empty)");
}
