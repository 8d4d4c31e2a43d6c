// Where the data comes from: a file with the options that say how to read it, or a stored dataset.
import { curl } from "../api/curl.js";
import { call, path, send } from "../api/requests.js";
import { oneOf } from "../ui/controls.js";
import { fill, h, reveal } from "../ui/dom.js";
import { dropZone } from "../ui/files.js";
import { chips, focusOn, schemaForm } from "../ui/form.js";
import { counted, moment } from "../ui/format.js";
import { problem } from "../ui/messages.js";
import { button, card, field, folded, notice } from "../ui/widgets.js";
import { attempt, settle } from "../ui/work.js";

const FORMATS = "CSV, Excel, Parquet, JSON, npz, or pictures with a folder for each class";

export const datasetName = dataset => dataset.name ?? (dataset.source?.file_name || dataset.id);

/** A control that chooses among stored datasets, by their ids. */
export function datasetChoice(datasets, usual) {
  const label = each => `${datasetName(each)} (${counted(each.rows, "row")}, ${moment(each.created_at)})`;
  const labels = new Map(datasets.map(each => [each.id, label(each)]));
  return oneOf([...labels.keys()], usual, id => labels.get(id) ?? id);
}

/** A function that uploads, so that each reading of a file replaces the one before it. */
function uploader() {
  let ownId = null;
  return async request => {
    const reply = await send({ ...request, form: { ...request.form, reuse: true, replaces: ownId } });
    const dataset = await reply.json();
    // One that was stored before may be another person's.
    if (dataset.id !== ownId) ownId = reply.status === 201 ? dataset.id : null;
    return dataset;
  };
}

/**
 * `listener.reading()` is called when the data is about to change, and resolves once the old data is no longer needed.
 * `listener.read(dataset, title, isNew)` prepares the page for the new, and resolves to a function that shows it;
 * `isNew` is false for the same file read another way. `listener.cures(error)` gives an error's buttons.
 */
export function dataSource({ properties, datasets, start, listener }) {
  const [options, stored, upload] = [schemaForm(properties), datasetChoice(datasets, "choose…"), uploader()];
  const [chosen, command, outcome] = [h("span"), curl(), h("div.stack")];
  const hasEarlier = Object.keys(start.earlierReading ?? {}).length > 0;
  const asBefore =
    hasEarlier &&
    h(
      "div",
      {},
      button("As for the earlier version", () => change(start.earlierReading), "small"),
    );
  const settings = folded(["How to read the file", chosen], asBefore, options.element, command);
  let file; // none while a stored dataset is open
  let storedFile = "the file"; // the one that the stored dataset was read from
  let isNew = true;
  let keepOptions = false; // they were changed with no file at hand, and so are meant for the next one
  let latest; // of the loads, which alone is shown
  let loading; // they take turns, since each may delete the dataset that the one before it is asking about
  let shownOptions; // as JSON

  function showOptions() {
    shownOptions = JSON.stringify(options.values());
    fill(chosen, chips(options.values()));
  }

  function setOptions(values) {
    options.set(values);
    showOptions();
  }

  function load(titleOf, fetchDataset) {
    const turn = (latest = Symbol());
    const earlier = [loading, listener.reading()];
    element.classList.remove("inviting");
    settings.hidden = false;
    async function work() {
      await Promise.all(earlier);
      if (turn !== latest) return;
      const dataset = await fetchDataset();
      const present = turn === latest && (await listener.read(dataset, titleOf(dataset), isNew));
      if (turn !== latest) return;
      isNew = false;
      present();
    }
    loading = attempt(outcome, () => work().catch(error => problem(error, listener.cures(error))), "Reading…");
    return loading;
  }

  function read() {
    const request = { path: "datasets", form: { file, ...options.values() } };
    command.show(request);
    load(
      () => request.form.file.name,
      () => upload(request),
    );
  }

  function take(dropped) {
    if (!keepOptions) setOptions(start.reading);
    [file, isNew, keepOptions] = [dropped, isNew || !keepOptions, false];
    stored.set(undefined);
    read();
  }

  function open(id) {
    [file, isNew, keepOptions] = [null, true, false];
    command.show(null);
    stored.set(id);
    return load(datasetName, async () => {
      const dataset = await call({ path: path("datasets", id) });
      storedFile = dataset.source?.file_name || "the file";
      if (!file) setOptions(dataset.source?.options);
      return dataset;
    });
  }

  function changed() {
    // A field that is left reports what was typed into it, even if another file has reset it since.
    if (JSON.stringify(options.values()) === shownOptions) return;
    showOptions();
    if (file) return read();
    [keepOptions, settings.hidden, latest] = [true, false, null];
    listener.reading();
    reveal(settle(outcome, notice(`Drop ${storedFile} again, and it is read this way.`)));
  }

  /** Reads the file again with these options too. */
  function change({ missing = [], types = {}, ...others }) {
    const now = options.values();
    const allMissing = [...new Set([...(now.missing ?? []), ...missing])];
    options.set({ ...now, ...others, missing: allMissing, types: { ...now.types, ...types } });
    changed();
  }

  function focus(name) {
    settings.hidden = false;
    focusOn(options.controls.get(name).element);
  }

  options.element.addEventListener("change", changed);
  stored.element.addEventListener("change", () => stored.get() && open(stored.get()));
  setOptions(start.reading);
  settings.hidden = !chosen.hasChildNodes();
  const zone = dropZone("Drop a file or a folder here, or choose a file", FORMATS, take, { folders: true });
  const reuse = datasets.length > 0 && field("Or use a stored dataset", stored.element);
  const element = card(null, h("div.sources", {}, zone, reuse), settings, outcome);
  element.classList.add("inviting");
  return { element, open, change, focus, has: name => options.controls.has(name) };
}
