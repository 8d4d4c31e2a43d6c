// Fields for the properties of a JSON Schema, under the names that the API and its messages use.
import { control, typed } from "./controls.js";
import { h } from "./dom.js";
import { prose } from "./messages.js";
import { badge, field } from "./widgets.js";

export const pick = (object, names) =>
  Object.fromEntries(names.filter(name => name in object).map(name => [name, object[name]]));

/** What is set, so that it is seen while its form is folded. */
export const chips = values => Object.entries(values).map(([name, value]) => badge(`${name} ${typed(value)}`, "busy"));

/** Opens whatever a control is folded into, and puts the focus on it. */
export function focusOn(element) {
  for (let part = element; part; part = part.parentElement) if (part.matches("details")) part.open = true;
  (element.querySelector("input, select, textarea, button") ?? element).focus();
}

/** `controlFor(name, schema)` may give a property a control of its own. `values()` gives those that are not defaults. */
export function schemaForm(properties, controlFor = () => null) {
  const controls = new Map(
    Object.entries(properties).map(([name, schema]) => [name, controlFor(name, schema) ?? control(schema)]),
  );
  const isDefault = (name, value) =>
    value == null || JSON.stringify(value) === JSON.stringify(properties[name].default);
  const fieldOf = ([name, { element }]) => field(name, element, prose(properties[name].description ?? ""));
  return {
    element: h("div.fields", {}, [...controls].map(fieldOf)),
    controls,
    values: () =>
      Object.fromEntries([...controls].map(([name, each]) => [name, each.get()]).filter(entry => !isDefault(...entry))),
    set: values =>
      controls.forEach((each, name) => each.set(isDefault(name, values?.[name]) ? undefined : values[name])),
  };
}
