import { call, path } from "../api/requests.js";
import { headlineStats } from "../pages/metrics.js";
import { roleBadges } from "../pages/models.js";
import { cureLinks } from "../train/cures.js";
import { h, region } from "../ui/dom.js";
import { counted } from "../ui/format.js";
import { warnings } from "../ui/messages.js";
import { badge, folded, heading, link } from "../ui/widgets.js";
import { keepFresh } from "../ui/work.js";
import { forecastCards } from "./forecast.js";
import { inpaintingCards } from "./inpainting.js";
import { hasMonitoring, monitoringCards } from "./monitoring.js";
import { qualityCards } from "./quality.js";
import { sampleCard } from "./sampling.js";
import { tryCards } from "./trying.js";

function tryingCards(version) {
  if (version.signature.image?.holes) return inpaintingCards(version);
  const can = operation => version.operations.includes(operation);
  const routes = ["predict", "project"].filter(can);
  return [
    routes.length > 0 && tryCards(version, routes),
    can("forecast") && forecastCards(version),
    can("sample") && sampleCard(version),
  ];
}

// `key` is the last part of the address.
const TABS = [
  { key: "try", title: "Try it", cards: tryingCards },
  { key: "quality", title: "How good it is", cards: qualityCards },
  { key: "use", title: "In use", cards: monitoringCards, applies: hasMonitoring },
];

export async function versionPage({ signal }, name, number, key) {
  const modelRequest = { path: path("models", name) };
  const [model, version] = await Promise.all([
    call(modelRequest),
    call({ path: path("models", name, "versions", number) }),
  ]);
  const tabs = TABS.filter(tab => tab.applies?.(version) ?? true);
  const current = tabs.find(tab => tab.key === key) ?? tabs[0];
  const tabLink = tab =>
    h(
      "a",
      { href: `#/${path("models", name, number, tab.key)}`, "aria-current": tab === current && "page" },
      tab.title,
    );
  const [roles, stale] = [region(now => roleBadges(now, version.version), "div.row"), h("div.stack")];
  roles.show(model);
  keepFresh(signal, stale, async () => roles.show(await call(modelRequest)));
  const cures = version.lineage && !version.withheld ? cureLinks(name, { version: number }) : undefined;
  const [serious, notes] = warnings(version.warnings, cures);
  return [
    heading([link(path("models", name), name), ` version ${number}`], badge(version.algorithm), roles),
    stale,
    headlineStats(version.metrics),
    serious,
    notes && folded(`${counted(notes.children.length, "note")} from its training`, notes),
    h("nav.tabs", { "aria-label": "This version" }, tabs.map(tabLink)),
    current.cards(version),
  ];
}
