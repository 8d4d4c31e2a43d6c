// The parts that pages are laid out with.
import { h } from "./dom.js";
import { show } from "./format.js";

let fields = 0;

export const badge = (text, mood = "plain") => h(`span.badge.${mood}`, {}, text);
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const quiet = (...text) => h("p.quiet", {}, text);
export const status = (...text) => h("p", { role: "status" }, text);
export const notice = text => h("p.notice", { role: "status" }, text);
export const row = (...children) => h("div.row", {}, children);
export const heading = (title, ...actions) => h("div.row.heading", {}, h("h1", {}, title), actions);
export const folded = (title, ...content) => h("details", {}, h("summary", {}, title), h("div.stack", {}, content));
export const button = (label, onclick, look = "") => h(`button.${look}`, { type: "button", onclick }, label);
export const empty = (title, text, action) => h("section.card.empty", {}, h("h2", {}, title), quiet(text), action);

/** A link to one of the console's pages. */
export const link = (address, text, look = "") => h(`a.${look}`, { href: `#/${address}` }, text);

/** One control, or a group of them, under its name. */
export function field(name, control, hint) {
  const id = `field-${++fields}`;
  const about = hint && h("small", { id: `${id}-hint` }, hint);
  if (!control.matches("input, select, textarea"))
    return h("fieldset.field", {}, h("legend", {}, name), control, about);
  control.id = id;
  if (hint) control.setAttribute("aria-describedby", about.id);
  return h("div.field", {}, h("label", { for: id }, name), control, control.suggestions, about);
}

/** A text input that offers some values, and takes any. It goes into a `field`, or beside its `suggestions`. */
export function textInput(attributes, offered = []) {
  const input = h("input", { autocomplete: "off", ...attributes });
  if (offered.length) {
    input.suggestions = h(
      "datalist",
      { id: `offered-${++fields}` },
      offered.map(value => h("option", { value })),
    );
    input.setAttribute("list", input.suggestions.id);
  }
  return input;
}

/** `options` are pairs of a value and its label. */
export function select(options, chosen) {
  return h(
    "select",
    {},
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

export function tick(label, checked) {
  const input = h("input", { type: "checkbox", checked });
  return Object.assign(h("label.tick", {}, input, label), { input });
}

/** With the look `stacked`, each row becomes a block of its own on a narrow screen, so that nothing scrolls. */
export function table(titles, rows, look = "") {
  const content = value => (value instanceof Node ? value : show(value));
  const cell = (value, i) => h("td", { "data-title": typeof titles[i] === "string" && titles[i] }, content(value));
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      titles.map(title => h(title ? "th" : "td", {}, title)),
    ),
  );
  const body = h(
    "tbody",
    {},
    rows.map(cells => h("tr", {}, cells.map(cell))),
  );
  return h(look === "stacked" ? "div" : "div.scroll", {}, h(`table.${look}`, {}, head, body));
}

/** Large figures under their names. `entries` are [name, value, remark?]. */
export function stats(entries) {
  const stat = ([name, value, remark]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value, remark && h("small", {}, remark)));
  return h("dl.stats", {}, entries.filter(Boolean).map(stat));
}
