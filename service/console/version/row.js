// A form for one row of a version's inputs, which starts from its example.
import { asNumber } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { field, select, textInput } from "../ui/widgets.js";

const [MOST_FIELDS, MOST_CHOICES] = [60, 50];

/** `withheld`: the version does not show all its categories, so any may be typed. */
function cell({ type, categories }, example, withheld) {
  if (type === "boolean")
    return select(
      [
        ["", "missing"],
        ["true", "true"],
        ["false", "false"],
      ],
      String(example),
    );
  if (type === "text") return h("textarea", { rows: 3 }, example);
  const known = categories?.filter(Boolean);
  if (known?.length <= MOST_CHOICES && !withheld)
    return select([["", "missing"], ...known.map(each => [each, each])], example);
  return textInput({ value: example, placeholder: "missing" }, known);
}

function valueOf({ type }, text) {
  if (!text.trim()) return null;
  return type === "boolean" ? text === "true" : type === "number" ? asNumber(text) : text;
}

/** For a row that is too wide for fields, or no row of a table. */
function jsonForm(example) {
  const text = h("textarea", { rows: 6 }, JSON.stringify(example));
  function row() {
    try {
      text.setCustomValidity("");
      return JSON.parse(text.value);
    } catch (error) {
      text.setCustomValidity(`This is not JSON: ${error.message}`);
      return null;
    }
  }
  return { element: field("One row, as JSON", text), row };
}

export function rowForm({ signature, example, withheld }) {
  if (signature.unnamed || !signature.inputs.length || signature.inputs.length > MOST_FIELDS) return jsonForm(example);
  const cells = signature.inputs.map(column => [column, cell(column, example?.[column.name], withheld)]);
  const fields = cells.map(([{ name, unused }, input]) => field(name, input, unused && "The model ignores it."));
  return {
    element: h("div.fields", {}, fields),
    row: () => Object.fromEntries(cells.map(([column, input]) => [column.name, valueOf(column, input.value)])),
  };
}
