// Pages are built from elements alone, so that no text is ever parsed as HTML.

/** `h("a.button", {href}, "text")`. An attribute that is null or false, and such a child, is left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const drawn = ["svg", "line", "polyline", "circle", "text"].includes(tag);
  const element = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(child => child != null && child !== false));
  return element;
}

export function show(value) {
  if (value == null) return "–";
  if (typeof value === "object") return JSON.stringify(value);
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return String(Math.abs(value) >= 1000 ? Math.round(value) : Number(value.toPrecision(4)));
}

export const moment = time => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const badge = (text, mood = "plain") => h(`span.badge.${mood}`, {}, text);
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const field = (name, control, hint) => h("label", {}, name, control, hint && h("small", {}, hint));
export const problem = text => h("p.error", { role: "alert" }, text);
export const heading = (title, ...actions) => h("div.row", {}, h("h1", {}, title), actions);

export function table(titles, rows) {
  const cell = value => h("td", {}, value instanceof Node ? value : show(value));
  const head = h("thead", {}, h("tr", {}, titles.map(title => h("th", { scope: "col" }, title))));
  return h("div.scroll", {}, h("table", {}, head, h("tbody", {}, rows.map(row => h("tr", {}, row.map(cell))))));
}

/** `options` are pairs of a value and its label. */
export function select(options, chosen) {
  return h("select", {}, options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)));
}

/** The serious ones come first, in a list of their own. */
export function warnings(notices) {
  return ["serious", "note"].map(level => {
    const item = ({ message }) => h("li", {}, level === "serious" && h("strong", {}, "Serious: "), message);
    const listed = notices.filter(notice => notice.level === level);
    return listed.length > 0 && h(`ul.warnings.${level}`, {}, listed.map(item));
  });
}

export function empty(title, text) {
  const start = h("a.button.primary", { href: "#/train" }, "Train a model");
  return h("section.card.empty", {}, h("h2", {}, title), h("p.quiet", {}, text), start);
}

export function dropZone(title, hint, take) {
  const input = h("input", { type: "file" });
  const zone = h("label.drop", {}, title, h("small", {}, hint), input);
  input.addEventListener("change", () => {
    if (input.files.length) take(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  });
  for (const kind of ["dragenter", "dragleave", "drop"]) {
    zone.addEventListener(kind, () => zone.classList.toggle("over", kind === "dragenter"));
  }
  return zone;
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Shows what the latest `work` returns, or its error, in `outlet`. */
export async function attempt(outlet, work, waiting = "Working…") {
  const turn = (outlet.turn = Symbol());
  fill(outlet, h("p.quiet", { role: "status" }, waiting));
  const content = await work().catch(error => problem(error.message));
  if (outlet.turn === turn) fill(outlet, content);
}

/** The same for a button, which does nothing more while its work goes on. */
export async function press(button, outlet, work) {
  if (button.ariaBusy === "true") return;
  button.ariaBusy = "true";
  await attempt(outlet, work);
  button.ariaBusy = null;
}
