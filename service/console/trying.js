// Sends a version one row, a file or a drawing.
import { predictions, projections } from "./answers.js";
import { call, curl } from "./api.js";
import { attempt, card, dropZone, field, fill, h, select, warnings } from "./dom.js";
import { parsed } from "./fields.js";
import { drawingPad } from "./pad.js";

const MOST_FIELDS = 60;
const LABELS = { predict: "Predict", project: "Project" };

function cell(column, example) {
  if (column.type === "boolean") return select([["", "missing"], ["true", "true"], ["false", "false"]], String(example));
  if (column.type === "text") return h("textarea", { rows: 3 }, example);
  return h("input", { value: example, placeholder: "missing", autocomplete: "off" });
}

/** The example row as fields or, where it is too wide or no table, as JSON. */
function rowForm({ signature, example }) {
  if (signature.unnamed || !signature.inputs.length || signature.inputs.length > MOST_FIELDS) {
    const text = h("textarea", { rows: 6 }, JSON.stringify(example));
    return { element: field("One row, as JSON", text), row: () => parsed(text.value) };
  }
  const cells = signature.inputs.map(column => [column, cell(column, example?.[column.name])]);
  const fields = cells.map(([{ name, categories, unused }, input], i) => {
    if (!categories) return field(name, input, unused && "The model ignores it.");
    input.setAttribute("list", `categories-${i}`);
    const options = categories.filter(Boolean).map(value => h("option", { value }));
    return [field(name, input), h("datalist", { id: `categories-${i}` }, options)];
  });
  const value = (column, text) => (["number", "boolean"].includes(column.type) ? parsed(text) : text);
  const entry = ([column, input]) => [column.name, input.value.trim() ? value(column, input.value) : null];
  return { element: h("div.fields", {}, fields), row: () => Object.fromEntries(cells.map(entry)) };
}

export function tryCards(version, routes) {
  const { image, inputs, reading } = version.signature;
  const model = `${version.model}:${version.version}`;
  const supervised = version.lineage && ["classification", "regression"].includes(version.task);
  const others = image ? [] : reading.columns.filter(name => !inputs.some(column => column.name === name));
  const route = select(routes.map(each => [each, each]));
  const coverage = select([["", "none"], ...["0.8", "0.9", "0.95"].map(share => [share, `${share * 100}%`])]);
  const colour = select([["", "nothing"], ...others.map(name => [name, name])]);
  const [outlet, command] = [h("div.stack", { "aria-live": "polite" }), h("div")];
  const form = !image && rowForm(version);
  const points = new Map();
  let file;

  const options = () => (coverage.value ? { coverage: Number(coverage.value) } : {});
  const rowRequest = () => ({ path: route.value, json: { model, inputs: [form.row()], ...options() } });

  function ask(request) {
    fill(command, curl(request));
    attempt(outlet, async () => {
      const answer = await call(request);
      return [answer.projections ? projections(answer, points) : predictions(answer), warnings(answer.warnings)];
    });
  }

  function askFile(chosen) {
    const keep = route.value === "project" && colour.value && { keep: JSON.stringify([colour.value]) };
    ask({ path: route.value, form: { file: (file = chosen), model, ...options(), ...keep } });
  }

  function onsubmit(event) {
    event.preventDefault();
    file = null;
    ask(rowRequest());
  }

  const button = h("button.primary", {}, LABELS[routes[0]]);
  const oninput = () => fill(command, curl(rowRequest()));
  const settings = [
    routes.length > 1 && field("Operation", route),
    supervised && field(version.classes ? "Set of likely classes" : "Interval", coverage),
    routes.includes("project") && others.length > 0 && field("Colour a file's rows by", colour),
  ].filter(Boolean);

  function onchange() {
    button.textContent = LABELS[route.value];
    if (file) askFile(file);
    else if (form) oninput();
  }

  if (form) oninput();
  fill(outlet, h("p.quiet", {}, image ? "Draw or drop a picture." : "Send the example row, change it, or drop a file."));
  const question = card(
    "Try it",
    form ? h("form.stack", { onsubmit, oninput }, form.element, h("div.row", {}, button)) : drawingPad(image, askFile),
    settings.length > 0 && h("div.fields", { onchange }, settings),
    image
      ? dropZone("Or drop a picture", "A zip or an npz of many works too", askFile)
      : dropZone("Or drop a file of rows", "With the columns of the training file", askFile),
  );
  return h("div.halves", {}, question, card("Answer", outlet, command));
}
