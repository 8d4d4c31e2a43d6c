import { curl } from "../api/curl.js";
import { call, events, path, send, versionPath } from "../api/requests.js";
import { plot } from "../charts/plot.js";
import { cureLinks } from "../train/cures.js";
import { ask } from "../ui/dialog.js";
import { h, region } from "../ui/dom.js";
import { warnings } from "../ui/messages.js";
import { badge, card, heading, quiet, row } from "../ui/widgets.js";
import { action, keepFresh, pause } from "../ui/work.js";
import { ending } from "./endings.js";
import { statusBadge } from "./jobs.js";
import { leaderboard, metricsTable, refitNote } from "./metrics.js";

const RECONNECT_SECONDS = 1;

function lossCard(history) {
  const names = Object.keys(history[0] ?? {}).filter(name => name.includes("loss"));
  const line = name => ({
    name: name.replaceAll("_", " "),
    mark: "line",
    points: history.map(point => [point.epoch, point[name]]),
  });
  return history.length > 1 && names.length > 0 && card("Loss", plot(names.map(line), { label: "Epoch" }));
}

async function remove(id) {
  const effect = quiet("Its result goes with it. A version that it published stays.");
  if (!(await ask("Delete this job?", effect, "Delete", "danger"))) return;
  await send({ path: path("jobs", id), method: "DELETE" });
  location.hash = "#/jobs";
}

export async function jobPage({ signal }, id) {
  let job = await call({ path: path("jobs", id) });
  let [model, version] = [null, null];
  const following = { path: path("jobs", id, "events") };
  const [stage, bar, trouble, stale] = [
    quiet(),
    h("progress", { "aria-label": "Progress" }),
    h("div.stack"),
    h("div.stack"),
  ];
  const cancel = action(
    "Cancel",
    trouble,
    async () => void (await call({ path: path("jobs", id, "cancel"), method: "POST" })),
  );
  const running = h("div.stack", {}, stage, bar, row(cancel), curl(following));
  const removing = action("Delete the job", trouble, () => remove(id), "link");
  const state = region(statusBadge, "span");
  const ended = region((last, now) => ending(last, now, trouble));
  const notices = region(listed =>
    warnings(listed, job.kind === "train" ? cureLinks(job.model, { job: id }) : undefined),
  );
  const board = region((rows, members) => rows?.length > 0 && card("Leaderboard", leaderboard(rows, members)));
  const figures = region((metrics, refit) => metrics && card("Metrics", metricsTable(metrics), refitNote(refit)));
  const loss = region(lossCard);

  function draw() {
    state.show(job.status);
    running.hidden = Boolean(job.finished_at);
    removing.hidden = !job.finished_at;
    stage.textContent = job.progress.stage.replace(/^./, first => first.toUpperCase());
    bar.value = job.progress.fraction;
    if (job.finished_at) ended.show(job, model);
    notices.show(job.warnings);
    board.show(version?.details.leaderboard ?? job.progress.leaderboard, version?.details.members);
    figures.show(job.metrics, version?.refit);
    loss.show(job.history);
  }

  async function refresh() {
    if (job.kind === "train" && job.status === "succeeded") {
      model = await call({ path: path("models", job.model) }).catch(error =>
        error.status === 404 ? null : Promise.reject(error),
      );
      if (model?.versions.includes(job.version)) version ??= await call({ path: versionPath(job) });
    }
    draw();
  }

  async function follow() {
    let isOver = Boolean(job.finished_at);
    while (!isOver && !signal.aborted) {
      try {
        for await (job of events(following, signal)) await refresh();
        isOver = Boolean(job.finished_at);
      } catch (error) {
        if (error.status < 500) return void (stage.textContent = error.message);
        stage.textContent = "The connection was lost. The job goes on, and this page keeps trying.";
      }
      await pause(RECONNECT_SECONDS);
    }
    keepFresh(signal, stale, refresh);
  }

  await refresh();
  follow();
  return [
    heading(`${job.kind === "score" ? "Scoring with" : "Training"} ${job.model}`, badge(job.algorithm), state),
    stale,
    card(null, running, ended, trouble, notices),
    h("div.halves", {}, board, figures, loss),
    row(removing),
  ];
}
