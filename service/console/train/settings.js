// The fields of a training request, apart from its data and its choice of columns.
import { control, oneOf, someOf } from "../ui/controls.js";
import { fill, h } from "../ui/dom.js";
import { focusOn, pick, schemaForm } from "../ui/form.js";
import { prose } from "../ui/messages.js";
import { field, textInput } from "../ui/widgets.js";
import { section, tuning, within } from "./sections.js";
import { datasetChoice } from "./source.js";

// By an algorithm's first task.
const PURPOSES = {
  classification: "Predict a column",
  regression: "Predict a column",
  forecasting: "Forecast a series",
  clustering: "Find groups",
  projection: "Project, or fill gaps",
  generation: "Make new rows or pictures",
};

function algorithmSelect(algorithms) {
  const groups = Map.groupBy(algorithms, each => PURPOSES[each.tasks[0]] ?? each.tasks[0]);
  const group = ([label, members]) =>
    h(
      "optgroup",
      { label },
      members.map(({ name }) => h("option", {}, name)),
    );
  return h("select", {}, [...groups].map(group));
}

/** The last column is the likeliest target, unless it is a date, a constant or the rows' names. */
const likelyTarget = columns =>
  columns.findLast(each => !each.identifier && each.type !== "datetime" && each.distinct > 1)?.name;

/** `catalog` has the `algorithms`, the `encoders`, the API's `schemas`, and the stored `datasets`. */
export function settingsForm(dataset, { algorithms, encoders, schemas, datasets }) {
  const names = dataset.columns.map(column => column.name);
  const [name, algorithm, about, folds] = [
    textInput({ required: true }),
    algorithmSelect(algorithms),
    h("small"),
    h("div.stack"),
  ];
  const [target, time, series] = [oneOf(names, "none"), oneOf(names, "choose…"), oneOf(names, "one series")];
  const moreTargets = someOf(dataset.columns.filter(column => column.type === "number").map(column => column.name));
  let picked = false; // until a target has been, it follows the data and the algorithm

  const entry = () => algorithms.find(each => each.name === algorithm.value);
  const isFor = (...tasks) => tasks.includes(entry().tasks[0]);
  const parameters = () => entry().params.properties ?? {};
  const steps = Object.entries(schemas.Preprocess.properties).map(([step, schema]) => [`preprocess.${step}`, schema]);

  function classes() {
    const { distribution = [], spellings } = dataset.columns.find(column => column.name === target.get()) ?? {};
    return spellings ?? distribution.filter(bin => bin.kind === "value").map(bin => bin.value);
  }

  function ownControl(fieldName, schema) {
    if (["weight", "group_by", "order_by"].includes(fieldName)) return oneOf(names, "none");
    if (fieldName === "known") return someOf(names);
    if (fieldName === "test_dataset") return datasetChoice(datasets, "none");
    if (fieldName === "encoder") return oneOf(["none", ...encoders.map(each => each.name)], "automatic");
    return control(schema, ["costs", "class_weight"].includes(fieldName) ? classes : () => names);
  }

  const part = (...fields) => schemaForm(pick(schemas.TrainFields.properties, fields), ownControl);
  const further = {
    element: field("Further targets", moreTargets.element, "Several numeric columns can be predicted at once."),
    controls: new Map(),
    values: () =>
      moreTargets.get() ? { target: [...new Set([target.get(), ...moreTargets.get()])].filter(Boolean) } : {},
    set: () => {}, // `setTargets` does
  };
  const sections = {
    params: null, // by the algorithm
    preprocess: section(
      "Preprocessing",
      within("preprocess", schemaForm(schemas.Preprocess.properties, ownControl)),
      part("image_shape"),
    ),
    target: section("Task, costs and further targets", part("task", "costs"), further),
    split: section(
      "Splitting and weights",
      part("test_size", "test_dataset", "group_by", "order_by", "shuffle", "refit", "weight"),
    ),
    tune: section(
      "Tuning",
      tuning(schemas.Tune, () => ({ ...parameters(), ...Object.fromEntries(steps) })),
    ),
    publish: section("Promotion, metric and limits", part("promote", "metric", "time_limit", "seed", "device")),
  };
  const main = {
    model: field("Model name", name),
    algorithm: field("Algorithm", algorithm),
    target: field("Target", target.element),
    order_by: field("Time", time.element),
    group_by: field("Series", series.element),
  };
  const allSections = () => Object.values(sections);

  function setTargets(given) {
    const usual = dataset.label ?? (isFor("generation") ? undefined : likelyTarget(dataset.columns));
    const [first, ...others] = [given ?? usual].flat();
    target.set(first);
    moreTargets.set(others);
    picked = given != null;
  }

  function chooseAlgorithm() {
    const [supervised, forecasts] = [isFor("classification", "regression"), isFor("forecasting")];
    sections.params = section("Parameters", within("params", schemaForm(parameters(), ownControl)));
    sections.params.element.open = forecasts;
    main.target.hidden = isFor("clustering", "projection");
    main.order_by.hidden = main.group_by.hidden = !forecasts;
    sections.target.element.hidden = sections.tune.element.hidden = !supervised;
    sections.split.element.hidden = sections.preprocess.element.hidden = forecasts;
    fill(about, prose(entry().description.split("\n\n")[0]));
    fill(
      folds,
      allSections().map(each => each.element),
    );
    if (!picked) setTargets();
  }

  function values() {
    const fields = { model: name.value.trim(), algorithm: algorithm.value };
    if (!main.target.hidden) fields.target = target.get();
    if (isFor("forecasting")) Object.assign(fields, { order_by: time.get(), group_by: series.get() });
    return Object.assign(fields, ...allSections().map(each => each.values()));
  }

  function set(fields) {
    name.value = fields.model;
    algorithm.value = fields.algorithm ?? "auto";
    chooseAlgorithm();
    setTargets(fields.target);
    time.set(fields.order_by ?? dataset.columns.find(column => column.type === "datetime")?.name);
    series.set(fields.group_by ?? undefined);
    for (const each of allSections()) each.set(fields);
  }

  function focus(fieldName) {
    const inSection = allSections()
      .map(each => each.find(fieldName))
      .find(Boolean);
    focusOn(main[fieldName]?.hidden === false ? main[fieldName] : (inSection?.element ?? algorithm));
  }

  for (const { element } of [target, moreTargets]) element.addEventListener("input", () => (picked = true));
  algorithm.addEventListener("input", chooseAlgorithm);
  return {
    main: [h("div.fields", {}, Object.values(main)), about],
    folds,
    values,
    /** The values that hold for another reading of the file too: a target that was only guessed is guessed again. */
    chosen: () => ({ ...values(), ...(!picked && { target: undefined }) }),
    set,
    focus,
    summarise: () => allSections().forEach(each => each.summarise()),
  };
}
