import { call } from "../api/requests.js";
import { fill, h } from "../ui/dom.js";
import { pick } from "../ui/form.js";
import { button, heading, quiet } from "../ui/widgets.js";
import { curesOf } from "./cures.js";
import { freeName, namesInUse } from "./naming.js";
import { dataSource } from "./source.js";
import { startOf } from "./start.js";
import { workbench } from "./workbench.js";

const READING = [
  ...["delimiter", "quote", "decimal", "encoding", "header", "sheet"],
  ...["day_first", "year_first", "latest_year", "missing", "types"],
];

async function loadCatalog() {
  const paths = ["algorithms", "encoders", "datasets", "openapi.json"];
  const [algorithms, encoders, datasets, api] = await Promise.all(paths.map(path => call({ path })));
  return {
    algorithms: algorithms.items,
    encoders: encoders.items,
    datasets: datasets.items,
    schemas: api.components.schemas,
  };
}

export async function trainPage({ query }, model) {
  const [catalog, start] = await Promise.all([loadCatalog(), startOf(query, model)]);
  const place = h("div");
  let bench;
  let waiting; // a change that needs the data to be read first
  let focused; // the control that had the focus before the columns were drawn again

  function apply(change) {
    if (change.reading || change.missing) source.change({ missing: change.missing, ...change.reading });
    else if (source.has(change.focus)) source.focus(change.focus);
    else if (bench) bench.apply(change);
    else waiting = change;
  }

  const cures = notice => curesOf(notice).map(([label, change]) => button(label, () => apply(change), "small"));
  const retype = (name, type) => source.change({ types: { [name]: type } });

  function reading() {
    focused = place.contains(document.activeElement) && document.activeElement;
    place.inert = true;
    return bench?.planned();
  }

  function present(fresh) {
    bench = fresh;
    fill(place, bench.element).inert = false;
    const controls = [...place.querySelectorAll("input:enabled, select")];
    if (focused)
      (controls.find(each => each.ariaLabel && each.ariaLabel === focused.ariaLabel) ?? controls[0]).focus({
        preventScroll: true,
      });
    if (waiting) bench.apply(waiting);
    waiting = null;
  }

  async function read(dataset, title, isNew) {
    const inUse = await namesInUse();
    const fields = isNew ? { model: freeName(title, inUse), ...start.fields } : bench.chosen();
    const fresh = workbench({ dataset, title, fields, catalog, inUse, cures, retype });
    await fresh.planned();
    return () => present(fresh);
  }

  const properties = pick(catalog.schemas.TrainFields.properties, READING);
  const source = dataSource({ properties, datasets: catalog.datasets, start, listener: { reading, read, cures } });
  const change = JSON.parse(query.get("change"));
  // A new version is usually trained on new data, but a cure or a job is about the same data.
  const opening = start.dataset && (change || !model || query.has("job")) && source.open(start.dataset);
  if (change) Promise.resolve(opening).then(() => apply(change));
  const title = model ? `Train a new version of ${model}` : "Train a model";
  return [heading(title), start.about && quiet(start.about), source.element, place];
}
