// What a job that has ended has come to, and what can be done next.
import { curl } from "../api/curl.js";
import { downloads } from "../api/download.js";
import { call, path } from "../api/requests.js";
import { againAddress, cureLinks } from "../train/cures.js";
import { counted } from "../ui/format.js";
import { problem, prose } from "../ui/messages.js";
import { link, row, status } from "../ui/widgets.js";
import { action } from "../ui/work.js";
import { headlineStats } from "./metrics.js";

/** Why a version was held back, without the instructions for programs that follow. */
export const promotionReason = ({ reason }) => prose(reason.replace(/ Callers can name it as .*/, ""));

/** The result is saved as `name`, with an ending. */
export function scoringResult(job, name = `${job.model}-answers`) {
  const result = (ending, accept) => ({ path: path("jobs", job.id, "result"), accept, saveAs: `${name}.${ending}` });
  const answered = `Version ${job.version} answered ${(job.rows - job.skipped_rows).toLocaleString("en")}`;
  return [
    status(
      `${answered} of ${counted(job.rows, "row")}.`,
      job.skipped_rows > 0 && " The column “error” says why others have no answer.",
    ),
    downloads([
      ["Save as CSV", result("csv", "text/csv")],
      ["Save as Parquet", result("parquet", "application/vnd.apache.parquet")],
    ]),
  ];
}

/** What has become of the job's version by now. */
function trainingResult(job, model) {
  const { version, promotion } = job;
  if (!model?.versions.includes(version))
    return status(`It published version ${version}, which has been deleted since.`);
  const { live } = model.aliases;
  const now = `${live ? `version ${live}` : "no version"} is live now`;
  const other = promotion.promoted
    ? `went live, but ${now}.`
    : [`was held back, and ${now}. `, promotionReason(promotion)];
  return [
    status(`Version ${version} `, live === version ? "is live." : other),
    headlineStats(job.metrics ?? {}),
    row(
      link(path("models", job.model, version), "Try it", "button.primary"),
      link(path("models", job.model), "Compare versions", "button"),
    ),
  ];
}

function failure(job, trouble) {
  const [trains, origin] = [job.kind === "train", { job: job.id }];
  async function again() {
    const { fields } = await call({ path: path("jobs", job.id, "request") });
    // Data that came with the request is gone, so the person has to give the file again.
    const forFile = trains ? againAddress(job.model, origin) : path("models", job.model, job.version, "use");
    location.hash = `#/${fields.dataset ? path("jobs", (await call({ path: job.kind, json: fields })).id) : forFile}`;
  }
  const cures = trains && job.error ? cureLinks(job.model, origin)(job.error) : [];
  return [
    job.error ? problem(job.error, cures) : status("The job was cancelled, and published nothing."),
    row(
      action("Try again", trouble, again, "primary"),
      trains && link(againAddress(job.model, origin), "Change it first", "button"),
    ),
  ];
}

/** `model` is the job's, as it is now. What a button cannot do is said in `trouble`. */
export function ending(job, model, trouble) {
  if (job.status !== "succeeded") return failure(job, trouble);
  if (job.kind === "train") return trainingResult(job, model);
  return [scoringResult(job), curl({ path: path("jobs", job.id, "result") })];
}
