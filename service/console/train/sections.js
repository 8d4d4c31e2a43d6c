// The folded parts of the training form. Each is made of forms: {element, controls, values(), set(fields)}.
import { control, parse, typed } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { chips, pick, schemaForm } from "../ui/form.js";
import { field, folded, tick } from "../ui/widgets.js";

const GRID = { type: "object", additionalProperties: { type: "string" } };
const GRID_HINT = "A parameter's name, and the values to try with commas between, as in 0.1, 1, 10 or 64×32, 128×64.";

const unlessEmpty = (name, object) => (Object.keys(object).length ? { [name]: object } : {});
const mapped = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));

/** `tune`. `parameters()` gives the schemas of all that its grid may name. */
export function tuning(schema, parameters) {
  const [wanted, folds] = [
    tick("Choose the parameters by cross-validation"),
    schemaForm(pick(schema.properties, ["folds"])),
  ];
  const grid = control(GRID, () => Object.keys(parameters()));
  const valuesOf = (text, name) => text.split(",").map(part => parse(parameters()[name] ?? {}, part.trim()));
  const textOf = values => values.map(value => (Array.isArray(value) ? value.join("×") : typed(value))).join(", ");
  const tune = () => ({ ...folds.values(), ...unlessEmpty("grid", mapped(grid.get() ?? {}, valuesOf)) });
  folds.element.append(field("grid", grid.element, GRID_HINT));
  wanted.input.addEventListener("input", () => (folds.element.hidden = !wanted.input.checked));
  return {
    element: [wanted, folds.element],
    controls: new Map([["tune", { element: wanted }]]),
    values: () => (wanted.input.checked ? { tune: tune() } : {}),
    set(fields) {
      wanted.input.checked = Boolean(fields.tune);
      folds.element.hidden = !fields.tune;
      folds.set(fields.tune);
      grid.set(mapped(fields.tune?.grid ?? {}, textOf));
    },
  };
}

/** A form whose values belong under one field, such as `params`. */
export function within(name, form) {
  return {
    element: form.element,
    controls: new Map([...form.controls].map(([own, each]) => [`${name}.${own}`, each])),
    values: () => unlessEmpty(name, form.values()),
    set: fields => form.set(fields[name]),
  };
}

/** Its title says what is set in it. While it is hidden, it has no values. */
export function section(title, ...forms) {
  const chosen = h("span");
  const element = folded(
    [title, chosen],
    forms.map(form => form.element),
  );
  const values = () => (element.hidden ? {} : Object.assign({}, ...forms.map(form => form.values())));
  function summarise() {
    const { params, preprocess, ...others } = values();
    fill(chosen, chips({ ...params, ...preprocess, ...others }));
  }
  return {
    element,
    values,
    summarise,
    set: fields => forms.forEach(form => form.set(fields)),
    find: name => !element.hidden && forms.map(form => form.controls.get(name)).find(Boolean),
  };
}
