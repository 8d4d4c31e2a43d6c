// A control for each kind of value that a JSON Schema describes. A control is {element, get(), set(value)}, and
// `get` gives undefined where nothing was chosen. What does not fit goes as it was typed, and the service says why.
import { fill, h } from "./dom.js";
import { button, textInput, tick } from "./widgets.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
// As the service's messages and hints write a list, and so as it is pasted.
const QUOTED_LIST = /^ *\[ *"[^"\\\p{Cc}]*"( *, *"[^"\\\p{Cc}]*")* *\][ \n]*$/u;

const kindsOf = schema => (schema.anyOf ?? [schema]).filter(kind => kind.type !== "null");
const choicesOf = kind =>
  kind.enum ?? ("const" in kind ? [kind.const] : kind.type === "boolean" ? [true, false] : null);
const isNumeric = kind => ["integer", "number"].includes(kind.type);
const inLines = kind => kind.type === "array" && !isNumeric(kindsOf(kind.items)[0]);
const isMapping = value => value?.constructor === Object;

export const asNumber = text => (NUMBER.test(text.trim()) && Number.isFinite(Number(text)) ? Number(text) : text);

/** A value as a person types it. */
export function typed(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (isMapping(value))
    return Object.entries(value)
      .map(([key, each]) => `${key}: ${typed(each)}`)
      .join(", ");
  return Array.isArray(value) ? value.map(typed).join(", ") : String(value ?? "");
}

/** What was typed, as the kind of value that the schema asks for. */
export function parse(schema, text) {
  const kinds = kindsOf(schema);
  const choice = kinds
    .flatMap(kind => choicesOf(kind) ?? [])
    .find(each => [typed(each), String(each)].includes(text.trim()));
  if (choice !== undefined) return choice;
  const list = kinds.find(kind => kind.type === "array");
  if (list?.items.type === "string" && QUOTED_LIST.test(text)) return JSON.parse(text);
  if (list) {
    const parts = text.split(inLines(list) ? "\n" : /[\s,;×x[\]]+/).map(part => part.trim());
    return parts.filter(Boolean).map(part => parse(list.items, part));
  }
  return kinds.some(isNumeric) ? asNumber(text) : text;
}

function written(schema, usual) {
  const lines = kindsOf(schema).some(inLines);
  const offered = kindsOf(schema).flatMap(kind => choicesOf(kind) ?? []);
  const element = lines
    ? h("textarea", { rows: 2, placeholder: "one on each line" })
    : textInput({ placeholder: usual }, offered);
  return {
    element,
    get: () => (element.value.trim() ? parse(schema, element.value) : undefined),
    set: value => (element.value = lines && Array.isArray(value) ? value.map(typed).join("\n") : typed(value)),
  };
}

/** One of some values. Another that is set joins them, so that it is refused and not lost. */
export function oneOf(values, usual, labelOf = typed) {
  const [element, offered] = [h("select"), [undefined, ...values]];
  const option = value => h("option", {}, value === undefined ? usual : labelOf(value));
  fill(element, offered.map(option));
  function set(value) {
    if (!offered.includes(value)) {
      offered.push(value);
      element.append(option(value));
    }
    element.selectedIndex = offered.indexOf(value);
  }
  return { element, get: () => offered[element.selectedIndex], set };
}

/** Any of some names, in the order in which they were set or ticked. */
export function someOf(names) {
  const element = h("div.ticks");
  let chosen = [];
  function set(value = []) {
    chosen = value;
    const box = name => {
      const label = tick(name, chosen.includes(name));
      label.input.oninput = () =>
        (chosen = label.input.checked ? [...chosen, name] : chosen.filter(each => each !== name));
      return label;
    };
    fill(element, [...new Set([...names, ...chosen])].map(box));
  }
  set();
  return { element, get: () => (chosen.length ? chosen : undefined), set };
}

/** Names, each with a value. */
function pairs(valueSchema, keys) {
  const [list, entries] = [h("div.stack.close"), new Set()];
  const changed = () => ["input", "change"].forEach(kind => list.dispatchEvent(new Event(kind, { bubbles: true })));
  function add(name = "", value) {
    const entry = { key: textInput({ value: name, "aria-label": "Name" }, keys()), value: control(valueSchema) };
    const remove = button(
      "Remove",
      () => {
        entries.delete(entry);
        line.remove();
        adding.focus();
        changed();
      },
      "link",
    );
    const line = h("div.pair", {}, entry.key, entry.key.suggestions, entry.value.element, remove);
    entry.value.element.ariaLabel = "Value";
    entry.value.set(value);
    entries.add(entry);
    list.append(line);
    return entry.key;
  }
  const adding = button("Add", () => add().focus(), "small");
  function get() {
    const filled = [...entries].filter(({ key, value }) => key.value && value.get() !== undefined);
    return filled.length ? Object.fromEntries(filled.map(({ key, value }) => [key.value, value.get()])) : undefined;
  }
  function set(value = {}) {
    entries.clear();
    fill(list);
    for (const entry of Object.entries(value)) add(...entry);
  }
  return { element: h("div.stack.close", {}, list, h("div", {}, adding)), get, set };
}

/** A plain value or, in its place, names with values. */
function either(plain, named) {
  plain.element.ariaLabel = "For all";
  function set(value) {
    plain.set(isMapping(value) ? undefined : value);
    named.set(isMapping(value) ? value : undefined);
  }
  return {
    element: h("div.stack.close", {}, plain.element, named.element),
    get: () => named.get() ?? plain.get(),
    set,
  };
}

/** `keys()` are offered as names, where the value is an object. */
export function control(schema, keys = () => []) {
  const kinds = kindsOf(schema);
  const [object, others] = [kinds.find(kind => kind.type === "object"), kinds.filter(kind => kind.type !== "object")];
  if (object) {
    const named = pairs(object.additionalProperties, keys);
    return others.length ? either(control({ anyOf: others }), named) : named;
  }
  const usual = typed(schema.default) || "automatic";
  if (!kinds.every(choicesOf)) return written(schema, usual);
  return oneOf(
    kinds.flatMap(choicesOf).filter(choice => choice !== schema.default),
    usual,
  );
}
