import { curl } from "../api/curl.js";
import { call, path } from "../api/requests.js";
import { h, region } from "../ui/dom.js";
import { moment } from "../ui/format.js";
import { nextPage, paged } from "../ui/paging.js";
import { badge, card, empty, heading, link, table } from "../ui/widgets.js";
import { keepFresh } from "../ui/work.js";

const MOODS = { queued: "busy", running: "busy", succeeded: "good", failed: "bad" };
const TITLES = ["Model", "Job", "Algorithm", "Status", "Version", "Sent"];

export const statusBadge = status => badge(status, MOODS[status]);

function cells(job) {
  const { kind, algorithm, version } = job;
  return [
    link(path("jobs", job.id), job.model),
    kind,
    algorithm,
    statusBadge(job.status),
    version,
    moment(job.created_at),
  ];
}

export async function jobsPage(place) {
  const [request, stale] = [paged("jobs", place), h("div.stack")];
  const list = region((jobs, next) =>
    jobs.length
      ? card(null, table(TITLES, jobs.map(cells), "stacked"), nextPage({ next }), curl(request))
      : empty(
          "No jobs yet",
          "Each run of training or scoring is listed here.",
          link("train", "Train a model", "button.primary"),
        ),
  );

  async function refresh() {
    const { items, next } = await call(request);
    list.show(
      items.map(({ progress, history, ...steady }) => steady),
      next,
    );
  }

  await refresh();
  keepFresh(place.signal, stale, refresh);
  return [heading("Jobs"), stale, list];
}
