// How one version differs from another, in a few words each.
import { typed } from "../ui/controls.js";
import { counted } from "../ui/format.js";

const MOST_NAMED = 4;
// These are said in other words, or say nothing about the model.
const UNSAID = ["model", "algorithm", "params", "preprocess", "features", "ignore", "promote"];

const inputsOf = version => version.inputs.filter(input => !input.unused).map(input => input.name);
const rowsOf = ({ metrics }) => (metrics.train.rows ?? 0) + (metrics.test?.rows ?? 0);

function listed(names) {
  const more = names.length - MOST_NAMED;
  return names.slice(0, MOST_NAMED).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

function changedValues(own, other) {
  const names = [...new Set([...Object.keys(own), ...Object.keys(other)])];
  const differs = name => JSON.stringify(own[name] ?? null) !== JSON.stringify(other[name] ?? null);
  const text = value => (value == null ? "none" : typed(value) || "on");
  return names.filter(differs).map(name => `${name} ${text(own[name])} (not ${text(other[name])})`);
}

function settingsOf({ lineage }) {
  const said = Object.entries(lineage.request).filter(([name]) => !UNSAID.includes(name));
  return { ...Object.fromEntries(said), ...lineage.request.preprocess };
}

function otherOrigin(version, other) {
  if (!version.lineage || !other.lineage) return version.lineage ? "trained here" : "imported";
  const before = rowsOf(version) === rowsOf(other) ? "" : ` (not ${rowsOf(other).toLocaleString("en")})`;
  const sameData = version.lineage.dataset_sha256 === other.lineage.dataset_sha256;
  const data = !sameData && `other data, ${counted(rowsOf(version), "row")}${before}`;
  return [data, ...changedValues(settingsOf(version), settingsOf(other))];
}

export function differences(version, other) {
  const [own, others] = [inputsOf(version), inputsOf(other)];
  const [added, dropped] = [own.filter(name => !others.includes(name)), others.filter(name => !own.includes(name))];
  const sameAlgorithm = version.algorithm === other.algorithm;
  const found = [
    !sameAlgorithm && `${version.algorithm} (not ${other.algorithm})`,
    added.length > 0 && `with ${listed(added)}`,
    dropped.length > 0 && `without ${listed(dropped)}`,
    otherOrigin(version, other),
    sameAlgorithm && changedValues(version.params, other.params),
  ];
  return found.flat().filter(Boolean);
}
