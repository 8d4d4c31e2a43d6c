import { curl } from "../api/curl.js";
import { call, path } from "../api/requests.js";
import { h, region } from "../ui/dom.js";
import { figure } from "../ui/format.js";
import { nextPage, paged } from "../ui/paging.js";
import { badge, card, empty, heading, link, row, table } from "../ui/widgets.js";
import { keepFresh } from "../ui/work.js";
import { headlines } from "./metrics.js";

const TITLES = ["Model", "Live", "Algorithm", "Tested", "Versions", ""];

export const warningBadges = codes => [...new Set(codes)].map(code => badge(code.replaceAll("_", " "), "bad"));

/** What a version is to its model: its aliases, and the trials that it is in. */
export function roleBadges({ aliases, trials }, number) {
  const named = Object.keys(aliases).filter(alias => aliases[alias] === number);
  const rolesIn = ({ canary, shadow }) => [canary?.version === number && "canary", shadow === number && "shadow"];
  const tried = Object.values(trials).flatMap(rolesIn).filter(Boolean);
  return [
    ...named.map(alias => badge(alias, alias === "live" ? "good" : "plain")),
    ...tried.map(role => badge(role, "busy")),
  ];
}

function cells({ name, aliases, trials, versions, overview }) {
  const [metric] = headlines(overview.test);
  const trying = Object.assign(link(path("models", name, overview.version), "Try", "button.small"), {
    ariaLabel: `Try ${name}`,
  });
  return [
    link(path("models", name), name),
    row(aliases.live ? badge(`version ${aliases.live}`, "good") : "none", trials.live && badge("on trial", "busy")),
    h("div", {}, overview.algorithm, h("small", {}, overview.task)),
    row(
      h("span", {}, metric ? `${metric} ${figure(overview.test[metric])}` : "–"),
      warningBadges(overview.serious_warnings),
    ),
    versions.length,
    h("div.row.actions", {}, trying),
  ];
}

export async function modelsPage(place) {
  const [request, stale] = [paged("models", place, { overview: true }), h("div.stack")];
  const train = link("train", "Train a model", "button.primary");
  const list = region(page =>
    page.items.length
      ? [
          heading("Models", train),
          card(null, table(TITLES, page.items.map(cells), "stacked"), nextPage(page), curl(request)),
        ]
      : [
          heading("Models"),
          empty("No models yet", "Drop a table or a folder of pictures, and get a served model.", train),
        ],
  );
  let shown;

  /** The plain list is much the cheaper one, and says whether anything has changed. */
  async function refresh() {
    const plain = JSON.stringify(await call(paged("models", place)));
    if (plain !== shown) list.show(await call(request));
    shown = plain;
  }

  list.show(await call(request));
  keepFresh(place.signal, stale, refresh);
  return [stale, list];
}
