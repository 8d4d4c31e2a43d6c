// What the training form starts from: nothing, a stored dataset, a job to send again, or a model's version.
import { call, itemsOf, path } from "../api/requests.js";
import { pick } from "../ui/form.js";

// These say what a file's values mean, and so hold for the next export too. The others say how one file was saved.
const LASTING_OPTIONS = ["missing", "types"];

const isSet = value => value != null && (typeof value !== "object" || Object.keys(value).length > 0);

/** The id of the newest dataset with this hash, if one is stored. */
async function idOf(hash) {
  if (hash) for await (const dataset of itemsOf("datasets")) if (dataset.sha256 === hash) return dataset.id;
}

async function fromVersion(model, number) {
  const chosen = number ?? (await call({ path: path("models", model), query: { overview: true } })).overview.version;
  const { lineage, target, targets, signature } = await call({ path: path("models", model, "versions", chosen) });
  const options = Object.fromEntries(Object.entries(signature.reading.options).filter(([, value]) => isSet(value)));
  const [dataset, test] = await Promise.all([lineage?.dataset_sha256, lineage?.test_dataset_sha256].map(idOf));
  const lost = lineage?.test_dataset_sha256 && !test ? " Its test dataset is no longer among the stored ones." : "";
  return {
    about: `The settings are those of version ${chosen}.${lost}`,
    fields: { target: targets ?? target, ...lineage?.request, model, test_dataset: test },
    reading: pick(options, LASTING_OPTIONS),
    earlierReading: options,
    dataset,
  };
}

async function fromJob(model, job) {
  const { dataset, ...fields } = (await call({ path: path("jobs", job, "request") })).fields;
  if (!fields.model) return { about: "The job's settings were deleted with its data.", fields: { model }, reading: {} };
  const about = "The settings are those of the earlier job.";
  return { about, fields, reading: {}, dataset: typeof dataset === "string" && dataset };
}

/** {fields, reading, about?, earlierReading?, dataset?}. `dataset` is the id of the one that was used, if stored. */
export function startOf(query, model) {
  if (query.has("job")) return fromJob(model, query.get("job"));
  if (model) return fromVersion(model, query.get("version"));
  return { fields: {}, reading: {}, dataset: query.get("dataset") };
}
