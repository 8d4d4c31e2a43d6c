// A dataset beside the request that will train on it. The service's plan for that request says what will happen.
import { curl } from "../api/curl.js";
import { call, path } from "../api/requests.js";
import { fill, h, region, reveal } from "../ui/dom.js";
import { problem, warnings } from "../ui/messages.js";
import { card, notice, row } from "../ui/widgets.js";
import { pause, press } from "../ui/work.js";
import { columnChoice, columnsCard } from "./columns.js";
import { nameNotice, namesInUse } from "./naming.js";
import { settingsForm } from "./settings.js";

const TYPING_SECONDS = 0.15;

/** `cures(notice)` gives a message's buttons, and `retype(name, type)` reads the file again. */
export function workbench({ dataset, title, fields, catalog, inUse, cures, retype }) {
  const choice = columnChoice(
    dataset.columns.map(column => column.name),
    fields,
  );
  const settings = settingsForm(dataset, catalog);
  const columns = columnsCard(dataset, title, warnings(dataset.warnings, cures), choice, { use, retype, reset });
  const [command, outcome, submit] = [curl(), h("div.stack"), h("button.primary")];
  const aboutName = region(text => text && notice(text));
  const foreseen = region((refusal, notices) => [
    refusal && problem(refusal, cures(refusal)),
    warnings(notices, cures),
  ]);
  let features = [];
  let latest; // of the plans, which alone is shown
  let planning; // resolves when that one is

  function request() {
    const json = { ...settings.values(), dataset: dataset.id };
    const hasChoice = dataset.kind === "table" && json.algorithm !== "forecast";
    return { path: "train", json: { ...json, ...(hasChoice && choice.fields([json.target, json.weight].flat())) } };
  }

  const update = () => (planning = showPlan());

  async function showPlan() {
    const [turn, { json }] = [(latest = Symbol()), request()];
    command.show(request());
    settings.summarise();
    aboutName.show(nameNotice(json, inUse));
    submit.textContent = inUse.has(json.model) ? "Train a new version" : "Train";
    fill(outcome);
    element.ariaBusy = "true";
    await pause(TYPING_SECONDS);
    if (turn !== latest) return;
    const plan = await call({ path: "train/plan", json }).catch(error => ({ refusal: { detail: error.message } }));
    if (turn !== latest) return;
    // The columns have the dataset's warnings above them, and say themselves which are left out.
    const isShown = ({ code, message }) =>
      code === "column_left_out" || dataset.warnings.some(each => each.message === message);
    foreseen.show(
      plan.refusal,
      (plan.warnings ?? []).filter(warning => !isShown(warning)),
    );
    columns.showPlan(plan, json);
    if (!plan.refusal) features = plan.features;
    element.ariaBusy = null;
  }

  function use(name, used) {
    choice.set(name, used, features.filter(choice.wants));
    return update();
  }

  function reset() {
    choice.reset();
    update();
  }

  /** Makes a change that `curesOf` gave. */
  async function apply(change) {
    if (change.focus) return settings.focus(change.focus);
    if (change.fields) {
      const [now, { params, preprocess, ...others }] = [settings.chosen(), change.fields];
      const keptParams = [undefined, now.algorithm].includes(others.algorithm) && now.params;
      settings.set({
        ...now,
        ...others,
        params: { ...keptParams, ...params },
        preprocess: { ...now.preprocess, ...preprocess },
      });
    }
    await (change.fields ? update() : use(change.use ?? change.ignore, Boolean(change.use)));
    submit.focus();
  }

  async function train() {
    const asked = request();
    try {
      // The name may have been taken since the file was read. The person then sees that first.
      if (!inUse.has(asked.json.model) && (inUse = await namesInUse()).has(asked.json.model)) return void update();
      location.hash = `#/${path("jobs", (await call(asked)).id)}`;
    } catch (error) {
      latest = element.ariaBusy = null;
      foreseen.show(null, []);
      return problem(error, cures(error));
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    press(submit, outcome, train).then(() => reveal(outcome));
  }

  const learning = card(
    "What to learn",
    settings.main,
    aboutName,
    row(submit),
    foreseen,
    outcome,
    settings.folds,
    command,
  );
  const element = h("div.workbench", {}, columns.element, h("form", { onsubmit, oninput: update }, learning));
  settings.set(fields);
  update();
  return { element, apply, planned: () => planning, chosen: () => ({ ...settings.chosen(), ...choice.fields([]) }) };
}
