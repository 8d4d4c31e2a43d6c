// Scoring a file in a job, and saying later what came true.
import { curl } from "../api/curl.js";
import { call, path, reference } from "../api/requests.js";
import { scoringResult } from "../pages/endings.js";
import { h, reveal } from "../ui/dom.js";
import { dropZone, stem } from "../ui/files.js";
import { counted } from "../ui/format.js";
import { warnings } from "../ui/messages.js";
import { field, folded, status, textInput } from "../ui/widgets.js";
import { attempt } from "../ui/work.js";
import { hasColumn, idColumn, spareColumns } from "./keeping.js";

const WAIT_SECONDS = 30;

export const isRecordable = version => ["classification", "regression"].includes(version.task);
/** Whether outcomes can judge it. A forecast needs no id to be recorded. */
export const isJudged = version => isRecordable(version) || version.task === "forecasting";

/** Sends a request to /score, and resolves to its result on show. Rows that cannot be read are skipped. */
export async function scoreInJob(asked, command) {
  const request = { ...asked, form: { ...asked.form, on_error: "skip" } };
  command.show(request);
  let job = await call(request);
  while (!job.finished_at) job = await call({ path: path("jobs", job.id), query: { wait: WAIT_SECONDS } });
  if (job.status !== "succeeded")
    throw Object.assign(new Error(job.error?.detail ?? "The job was cancelled."), job.error);
  return [scoringResult(job, `${stem(request.form.file.name)}-answers`), warnings(job.warnings)];
}

/** Scores a file as real traffic with each of `versions`, and then calls `done`. */
export function recordingForm(versions, done) {
  const [spare, records] = [spareColumns(versions[0]), isRecordable(versions[0])];
  const id = textInput({ value: idColumn(versions[0]), placeholder: "none" }, spare);
  const [outlet, command] = [h("div.stack"), curl()];

  async function score(file) {
    const column = id.value.trim();
    const options = column && { keep: [column], id: records ? column : null };
    const scoring = version =>
      scoreInJob({ path: "score", form: { file, model: reference(version), ...options } }, command);
    await attempt(outlet, () => Promise.all(versions.map(scoring)), `Scoring ${file.name}…`);
    reveal(outlet);
    done();
  }

  const hint = records
    ? "The answers are recorded under it, so that outcomes can judge them."
    : "It is copied into the answers.";
  const zone = dropZone("Drop a file to score", "Of any length. It counts as traffic.", score);
  return h("div.stack", {}, field("Id column", id, hint), zone, outlet, command);
}

export function outcomesForm(version, done) {
  const [byId, usualId] = [isRecordable(version), idColumn(version)];
  const [id, actual] = [textInput({ placeholder: "automatic" }), textInput({ placeholder: "automatic" })];
  const [outlet, command] = [h("div.stack"), curl()];

  async function upload(file) {
    const found = byId && usualId && (await hasColumn(file, usualId)) ? usualId : null;
    const form = { file, id: id.value.trim() || found, actual: actual.value.trim() || null };
    const request = { path: path("models", version.model, "outcomes"), form };
    command.show(request);
    await attempt(outlet, async () => {
      const { matched, unmatched, warnings: notices } = await call(request);
      done();
      const others = unmatched > 0 && ` ${unmatched.toLocaleString("en")} had none, and so could not be kept.`;
      return [status(`${counted(matched, "outcome")} matched a recorded answer.`, others), warnings(notices)];
    });
    if (outlet.querySelector(".error")) naming.open = true;
    reveal(outlet);
  }

  const names = h(
    "div.fields",
    {},
    field("id", id, "The column of the ids."),
    field("actual", actual, "The column of the true values."),
  );
  const zone = dropZone(
    "Drop a file of outcomes",
    byId ? "With the ids, and what came true" : "Rows like those of training",
    upload,
  );
  const naming = folded("Name its columns", names);
  return h("div.stack", {}, zone, byId && naming, outlet, command);
}
