// A slider for what it costs to miss a class, and what that does to the test rows' labels.
import { curl } from "../api/curl.js";
import { call, reference, versionPath } from "../api/requests.js";
import { againAddress } from "../train/cures.js";
import { fill, h } from "../ui/dom.js";
import { counted, percent, rough } from "../ui/format.js";
import { card, field, link, quiet, row, select, stats } from "../ui/widgets.js";
import { later } from "../ui/work.js";

const STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20, 50, 100];
const MOST_CLASSES = 10;

/** Each row's label, as the service chooses it: the first class with the largest probability × cost. */
function labelsUnder(costs, probabilities) {
  return probabilities.map(shares =>
    shares.reduce((best, share, i) => (share * costs[i] > shares[best] * costs[best] ? i : best), 0),
  );
}

/** With many classes, the matrix has the chosen one, and all others together. */
function confusionMatrix(classes, chosen, actual, labels) {
  const whole = classes.length <= MOST_CLASSES;
  const names = whole ? classes.map(String) : [String(classes[chosen]), "another"];
  const truths = [...names, "a new class"];
  const place = label => (whole ? label : Number(label !== chosen));
  const counts = truths.map(() => names.map(() => 0));
  actual.forEach((truth, i) => counts[place(truth)][place(labels[i])]++);
  const line = (cells, i) => {
    const total = cells.reduce((sum, count) => sum + count);
    const cell = (count, j) => h(i === j ? "td.right" : "td", { "--share": count / total }, String(count));
    return total > 0 && h("tr", {}, h("th", { scope: "row" }, `Is ${truths[i]}`), cells.map(cell));
  };
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      h("td"),
      names.map(name => h("th", { scope: "col" }, `Says ${name}`)),
    ),
  );
  return h("div.scroll", {}, h("table.confusion", {}, head, h("tbody", {}, counts.map(line))));
}

function effects(name, chosen, actual, labels) {
  const count = test => actual.filter((truth, i) => test(truth, labels[i])).length;
  const found = count((truth, label) => truth === chosen && label === chosen);
  const outOf = (title, total) => [title, total ? percent(found / total) : "–", `${found} of ${total}`];
  return stats([
    outOf(
      `${name} found`,
      count(truth => truth === chosen),
    ),
    outOf(
      `right if it says ${name}`,
      count((_, label) => label === chosen),
    ),
    ["accuracy", percent(count((truth, label) => truth === label) / actual.length), counted(actual.length, "test row")],
  ]);
}

/** A class that is a number is found by its value: the key of the class 1 may be "1.0". */
function costOf(label, { costs }) {
  const read = typeof label === "number" ? Number : String;
  return Object.entries(costs ?? {}).find(([name]) => read(name) === read(label))?.[1] ?? 1;
}

function explorer(version, { classes, actual, probabilities }) {
  const costs = classes.map(label => costOf(label, version));
  const steps = [...new Set([...STEPS, ...costs])].sort((a, b) => a - b);
  const sizes = classes.map((_, i) => actual.filter(truth => truth === i).length || Infinity);
  const missed = select(
    classes.map((label, i) => [i, String(label)]),
    sizes.lastIndexOf(Math.min(...sizes)),
  );
  const slider = h("input", { type: "range", min: 0, max: steps.length - 1 });
  const [meaning, figures, matrix, command] = [h("output"), h("div"), h("div"), curl()];
  const keep = link("", "Train a version with these costs", "button");

  function draw() {
    const [chosen, labels] = [Number(missed.value), labelsUnder(costs, probabilities)];
    const [name, cost, other] = [String(classes[chosen]), costs[chosen], costs[1 - chosen]];
    const threshold =
      classes.length === 2 ? ` It says ${name} above a probability of ${percent(other / (other + cost))}.` : "";
    const asked = Object.fromEntries(
      classes.map((label, i) => [label, costs[i]]).filter(([, each], i) => each !== 1 || i === chosen),
    );
    Object.assign(slider, { value: steps.indexOf(cost), ariaValueText: rough(cost) });
    meaning.textContent = `A miss costs ${rough(cost)}.${threshold}`;
    fill(figures, effects(name, chosen, actual, labels));
    fill(matrix, confusionMatrix(classes, chosen, actual, labels));
    keep.hash = `#/${againAddress(version.model, { version: version.version }, { fields: { costs: asked } })}`;
    const inputs = [version.signature.image ? { b64: "…" } : version.example];
    command.show({ path: "predict", json: { model: reference(version), costs: asked, inputs } });
  }

  missed.onchange = draw;
  slider.oninput = () => {
    costs[missed.value] = steps[slider.value];
    draw();
  };
  draw();
  const controls = h(
    "div.stack",
    {},
    h("div.fields", {}, field("Class", missed)),
    field("Cost of missing it", slider, meaning),
    figures,
  );
  return [
    h("div.halves", {}, controls, matrix),
    version.lineage && row(keep, quiet("Or send them with each call:")),
    command,
  ];
}

export function costsCard(version) {
  return card(
    "What a mistake costs",
    later(async () => explorer(version, await call({ path: versionPath(version, "test-rows") }))),
  );
}
