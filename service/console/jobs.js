import { call, curl, events, path } from "./api.js";
import { badge, card, empty, fill, h, heading, moment, press, problem, table, warnings } from "./dom.js";
import { metricsTable, refitNote } from "./metrics.js";
import { nextPage, paged } from "./paging.js";
import { lossPlot } from "./plots.js";

const MOODS = { queued: "busy", running: "busy", succeeded: "good", failed: "bad" };
const RECONNECT_MILLISECONDS = 1000;

const status = job => badge(job.status, MOODS[job.status]);
const unfinished = job => MOODS[job.status] === "busy";

export async function jobsPage({ cursor }) {
  const request = paged("jobs", cursor);
  const page = await call(request);
  if (!page.items.length) return [heading("Jobs"), empty("No jobs yet", "Each run of training or scoring is listed here.")];
  const link = job => h("a", { href: `#/${path("jobs", job.id)}` }, job.model);
  const row = job => [link(job), job.kind, job.algorithm, status(job), job.version, moment(job.created_at)];
  const list = table(["Model", "Job", "Algorithm", "Status", "Version", "Sent"], page.items.map(row));
  return [heading("Jobs"), card(null, list, nextPage(page), curl(request))];
}

function outcome(job) {
  if (job.error) return problem(job.error.detail);
  if (job.status !== "succeeded") return h("p", {}, "The job was cancelled, and published nothing.");
  if (job.kind === "score") {
    const scored = `Version ${job.version} answered ${job.rows - job.skipped_rows} of ${job.rows} rows.`;
    return [h("p", {}, scored), curl({ path: path("jobs", job.id, "result") })];
  }
  return [
    h("p", {}, `Version ${job.version} is ${job.promotion.promoted ? "live." : `held back. ${job.promotion.reason}`}`),
    h(
      "div.row",
      {},
      h("a.button.primary", { href: `#/${path("models", job.model, job.version)}` }, "Try it"),
      h("a.button", { href: `#/${path("models", job.model)}` }, "Compare versions"),
    ),
  ];
}

export async function jobPage({ signal }, id) {
  let job = await call({ path: path("jobs", id) });
  const following = { path: path("jobs", id, "events") };
  const cancelling = { path: path("jobs", id, "cancel"), method: "POST" };
  const [state, stage, bar] = [h("span", { role: "status" }), h("p.quiet"), h("progress", { "aria-label": "Progress" })];
  const [trouble, ended, results] = [h("div.stack"), h("div.stack"), h("div.halves")];
  const cancel = h("button", { onclick: () => press(cancel, trouble, async () => void (await call(cancelling))) }, "Cancel");
  const running = h("div.stack", {}, stage, bar, curl(following), h("div.row", {}, cancel), curl(cancelling));

  const refitted = h("div");

  async function noteRefit() {
    // The version may have been deleted since.
    const version = await call({ path: path("models", job.model, "versions", job.version) }).catch(() => ({}));
    fill(refitted, refitNote(version));
  }

  function draw() {
    if (state.textContent !== job.status) fill(state, status(job));
    running.hidden = !unfinished(job);
    stage.textContent = job.status === "queued" ? "Waiting for a worker" : job.progress.stage;
    bar.value = job.progress.fraction;
    fill(ended, !unfinished(job) && outcome(job), warnings(job.warnings));
    const loss = lossPlot(job.history);
    fill(results, job.metrics && card("Metrics", metricsTable(job.metrics), refitted), loss && card("Loss", loss));
    if (job.metrics) noteRefit();
  }

  async function follow() {
    while (unfinished(job) && !signal.aborted) {
      try {
        for await (job of events(following, signal)) draw();
      } catch {
        stage.textContent = "The connection was lost. The job goes on, and this page keeps trying.";
      }
      await new Promise(resolve => setTimeout(resolve, RECONNECT_MILLISECONDS));
    }
  }

  draw();
  follow();
  return [heading(`${job.kind === "score" ? "Scoring with" : "Training"} ${job.model}`, badge(job.algorithm), state), card(null, running, trouble, ended), results];
}
