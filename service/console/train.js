import { call, curl, path } from "./api.js";
import { attempt, card, dropZone, field, fill, h, heading, press, select, table, warnings } from "./dom.js";
import { schemaForm } from "./fields.js";

const READING = [
  ...["delimiter", "quote", "decimal", "encoding", "header", "sheet"],
  ...["day_first", "year_first", "latest_year", "missing", "types"],
];
const FURTHER = [
  ...["task", "weight", "features", "image_shape", "test_size", "group_by", "order_by", "shuffle", "refit"],
  ...["metric", "costs", "promote", "seed", "time_limit"],
];
const MOST_COLUMNS_SHOWN = 200;

const pick = (properties, names) => Object.fromEntries(names.map(name => [name, properties[name]]));
const folded = (title, content) => h("details", {}, h("summary", {}, title), content);
const nameAfter = file => file.replace(/\..*/, "").replace(/[^\w-]+/g, "-").replace(/^[_-]+/, "").slice(0, 64);

export async function trainPage(_, model) {
  const paths = ["algorithms", "openapi.json"];
  const [{ items: algorithms }, { components }] = await Promise.all(paths.map(path => call({ path })));
  const fields = components.schemas.TrainFields.properties;
  const [reading, sent, rest] = [schemaForm(pick(fields, READING)), h("div.stack"), h("div.stack")];
  let file;

  async function upload() {
    const asText = ([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)];
    const options = Object.fromEntries(Object.entries(reading.values()).map(asText));
    const request = { path: "datasets", form: { file, ...options } };
    fill(sent, curl(request));
    const dataset = await call(request);
    return recipe(dataset, file.name, model ?? (nameAfter(file.name) || "model"), algorithms, fields);
  }

  const read = () => file && attempt(rest, upload, `Reading ${file.name}…`);
  reading.element.addEventListener("change", read);
  const hint = "CSV, Excel, Parquet, JSON, npz, or a zip of pictures with a folder for each class";
  const zone = dropZone("Drop a file here, or choose one", hint, chosen => (file = chosen) && read());
  return [
    heading(model ? `Train a new version of ${model}` : "Train a model"),
    card(null, zone, folded("How to read the file", reading.element), sent),
    rest,
  ];
}

function columnsCard(dataset, fileName, ignored) {
  const use = ({ name }) => {
    const onchange = ({ target }) => (target.checked ? ignored.delete(name) : ignored.add(name));
    return h("input", { type: "checkbox", checked: true, "aria-label": `Use ${name}`, onchange });
  };
  const cells = c => [use(c), c.name, c.identifier ? "identifier" : c.type, c.missing, c.distinct];
  const shown = dataset.columns.slice(0, MOST_COLUMNS_SHOWN);
  const size = dataset.image_shape ? `images of ${dataset.image_shape.join(" × ")}` : "rows";
  return card(
    `${fileName}: ${dataset.rows.toLocaleString()} ${size}`,
    warnings(dataset.warnings),
    table(["Use", "Column", "Type", "Missing", "Distinct"], shown.map(cells)),
    shown.length < dataset.columns.length && h("p.quiet", {}, `The first of ${dataset.columns.length} columns.`),
  );
}

function recipe(dataset, fileName, model, algorithms, fields) {
  const names = dataset.columns.map(column => column.name);
  const name = h("input", { value: model, required: true, autocomplete: "off" });
  // With no `target`, a dataset that has several labels is trained on them all.
  const several = Array.isArray(dataset.label);
  const choices = [["", several ? "all the labels" : "none"], ...names.map(each => [each, each])];
  const target = select(choices, several ? "" : (dataset.label ?? names.at(-1)));
  const algorithm = select(algorithms.map(each => [each.name, `${each.name} (${each.tasks.join(", ")})`]), "auto");
  const tune = select([["", "no"], ["yes", "by cross-validation"]]);
  const [ignored, further] = [new Set(), schemaForm(pick(fields, FURTHER))];
  const [about, parameters, command, outcome] = [h("p.quiet"), h("div"), h("div"), h("div.stack")];
  const button = h("button.primary", {}, "Train");
  let params;

  const entry = () => algorithms.find(each => each.name === algorithm.value);

  function request() {
    // A projection or a clustering learns no target, and must not take it for an input either.
    const learnsTarget = !["projection", "clustering"].includes(entry().tasks[0]);
    const ignore = names.filter(each => (each === target.value ? !learnsTarget : ignored.has(each)));
    const json = { model: name.value, dataset: dataset.id, algorithm: algorithm.value };
    if (learnsTarget && target.value) json.target = target.value;
    if (ignore.length) json.ignore = ignore;
    if (Object.keys(params.values()).length) json.params = params.values();
    if (tune.value) json.tune = {};
    return { path: "train", json: { ...json, ...further.values() } };
  }

  function choose() {
    params = schemaForm(entry().params.properties ?? {});
    about.textContent = entry().description.replaceAll("`", "");
    fill(parameters, params.element);
  }

  function onsubmit(event) {
    event.preventDefault();
    press(button, outcome, async () => void (location.hash = `#/${path("jobs", (await call(request())).id)}`));
  }

  const update = () => fill(command, curl(request()));
  algorithm.addEventListener("change", choose);
  choose();
  update();
  const main = [field("Model name", name), field("Target", target), field("Algorithm", algorithm), field("Tune", tune)];
  const settings = card(
    "What to learn",
    h("div.fields", {}, main),
    about,
    folded("The algorithm's parameters", parameters),
    folded("Splitting, promotion and limits", further.element),
    h("div.row", {}, button),
    outcome,
    command,
  );
  return h("form.halves", { onsubmit, oninput: update, onchange: update }, columnsCard(dataset, fileName, ignored), settings);
}
