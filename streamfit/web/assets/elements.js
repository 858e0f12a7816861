// Elements made of text, and the few controls that the page has.
// Names and keys come from users' events, so nothing on the page is ever parsed as HTML.

const find = (selector) => document.querySelector(selector);

/** Children that are false or null are left out. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== false && child != null));
  return made;
}

const small = (...children) => element("small", {}, ...children);

/** Give a parent these children by changing only what differs, so that focus and selections last. */
function fill(parent, ...children) {
  const wanted = [...element("div", {}, ...children).childNodes];
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((node, i) => {
    const present = parent.childNodes[i];
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (node instanceof Element) copy(node, present);
    else if (present.data !== node.data) present.data = node.data;
  });
}

function copy(from, to) {
  for (const name of to.getAttributeNames()) if (name !== "open" && !from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  to.onclick = from.onclick;
  fill(to, ...from.childNodes);
}

/** Show an element if there is something to show in it, and then return it. */
function section(id, shown) {
  find(id).hidden = !shown;
  return shown ? find(id) : null;
}

const headingRow = (headings) => element("tr", {}, ...headings.map((text) => element("th", {}, text)));

const tableRow = (cells, properties = {}) => element("tr", properties, ...cells.map((cell) => element("td", {}, cell)));

/** What to say of a list that has only some of its items. */
const cutShort = (shown, total, which) => (shown < total ? `the ${count(shown)} ${which} of ${count(total)}` : "");

/** Buttons of which one is pressed. `options` maps each label to its value. */
function showChoices(parent, options, chosen, choose) {
  const button = ([label, value]) => element("button", { ariaPressed: value === chosen, onclick: () => choose(value) }, label);
  fill(parent, ...Object.entries(options).map(button));
}

function showPager(parent, first, size, total, turnTo) {
  if (total <= size && !first) return fill(parent);
  const button = (text, ariaLabel, to, disabled) => element("button", { ariaLabel, disabled, onclick: () => turnTo(to) }, text);
  const range = `${count(Math.min(first + 1, total))}–${count(Math.min(first + size, total))} of ${count(total)}`;
  fill(parent, small(range), button("‹", "Previous", Math.max(0, first - size), !first), button("›", "Next", first + size, first + size >= total));
}

/** Plotly's own labels are clipped at the edge of their chart, which is too narrow for a sentence. */
function showTooltip(lines, x, y) {
  const tip = section("#tooltip", lines.length);
  if (!tip) return;
  fill(tip, ...lines.map((line) => element("p", {}, line)));
  tip.style.left = "0";
  tip.style.left = `${Math.max(4, Math.min(x - tip.offsetWidth / 2, document.documentElement.clientWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${Math.max(4, y - tip.offsetHeight - 4)}px`;
}
