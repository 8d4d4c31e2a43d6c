import { curl } from "../api/curl.js";
import { call, path, send } from "../api/requests.js";
import { datasetName } from "../train/source.js";
import { typed } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { h, region } from "../ui/dom.js";
import { counted, moment } from "../ui/format.js";
import { nextPage, paged } from "../ui/paging.js";
import { card, empty, heading, link, notice, quiet, table } from "../ui/widgets.js";
import { action } from "../ui/work.js";

const TITLES = ["Dataset", "Rows", "Holds", "Stored", ""];

export async function datasetsPage(place) {
  const [request, outcome] = [paged("datasets", place), h("div.stack", { tabindex: -1 })];
  const refresh = async () => list.show(await call(request));

  async function remove(dataset) {
    const effect = quiet("Its models stay. The jobs that used it lose their warnings, figures and results.");
    if (!(await ask(`Delete ${datasetName(dataset)}?`, effect, "Delete", "danger"))) return null;
    outcome.focus();
    await send({ path: path("datasets", dataset.id), method: "DELETE" });
    await refresh();
    return notice(`${datasetName(dataset)} was deleted.`);
  }

  function cells(dataset) {
    const address = `train?${new URLSearchParams({ dataset: dataset.id })}`;
    return [
      h("div", {}, link(address, datasetName(dataset)), h("small", {}, typed(dataset.source?.options))),
      dataset.rows.toLocaleString("en"),
      dataset.image_shape
        ? `pictures of ${dataset.image_shape.join(" × ")}`
        : counted(dataset.columns.length, "column"),
      moment(dataset.created_at),
      h(
        "div.row.actions",
        {},
        link(address, "Train on it", "button.small"),
        action("Delete", outcome, () => remove(dataset), "small"),
      ),
    ];
  }

  const list = region(page =>
    page.items.length
      ? card(null, table(TITLES, page.items.map(cells), "stacked"), nextPage(page), curl(request))
      : empty(
          "No datasets yet",
          "A file that is dropped for training is stored here.",
          link("train", "Drop a file", "button.primary"),
        ),
  );
  await refresh();
  return [heading("Datasets"), outcome, list];
}
