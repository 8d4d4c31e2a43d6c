import { call, curl, hasKey, path, send } from "./api.js";
import { attempt, badge, card, h, heading, moment, press, save, show, table, warnings } from "./dom.js";
import { metricNames, metricsTable, refitNote } from "./metrics.js";
import { aliasBadges } from "./models.js";
import { sampleCard } from "./sampling.js";
import { tryCards } from "./trying.js";

const MOST_COLUMNS_SHOWN = 30;

function driftCard(address) {
  const [request, outlet] = [{ path: `${address}/drift` }, h("div.stack")];

  async function check() {
    const drift = await call(request);
    if (!drift.enough_rows) return h("p.quiet", {}, drift.summary);
    const columns = drift.columns.toSorted((a, b) => b.drifted - a.drifted || b.score - a.score);
    const cells = c => [c.name, c.score, c.missing, c.unseen, c.drifted ? badge("drifted", "bad") : ""];
    return [
      h("p", {}, `${drift.summary} The latest came on ${moment(drift.last_seen)}.`),
      table(["Column", "Change", "Missing", "Unseen", ""], columns.slice(0, MOST_COLUMNS_SHOWN).map(cells)),
    ];
  }

  attempt(outlet, check);
  const again = h("button", { onclick: () => press(again, outlet, check) }, "Check again");
  return card("Drift", outlet, h("div.row", {}, again), curl(request));
}

function filesCard(version, address) {
  const outlet = h("div.stack");

  function download(label, route, ending) {
    const request = { path: `${address}/${route}`, saveAs: `${version.model}-${version.version}.${ending}` };
    const fetchIt = async () => save(await (await send(request)).blob(), request.saveAs);
    const onclick = ({ target }) => press(target, outlet, fetchIt).then(() => outlet.append(curl(request)));
    return h("button", { onclick }, label);
  }

  // A link cannot carry the key.
  const open = !hasKey() && h("a.button", { href: `${address}/report`, target: "_blank" }, "Open the report");
  const buttons = [open, download("Save the report", "report", "html"), download("Save ONNX", "artifact", "onnx")];
  const figures = metricNames(version.details).map(name => [name, version.details[name]]);
  const details = !version.metrics.test && figures.length > 0 && table(["Detail", "Value"], figures);
  const costs = Object.entries(version.costs ?? {}).map(([label, cost]) => `${show(cost)} for ${label}`);
  return card(
    "How good it is",
    metricsTable(version.metrics),
    refitNote(version),
    costs.length > 0 && h("p.quiet", {}, `The label has the largest probability × cost: ${costs.join(", ")}.`),
    details,
    h("div.row", {}, buttons),
    outlet,
  );
}

export async function versionPage(_, name, number) {
  const address = path("models", name, "versions", number);
  const [model, version] = await Promise.all([call({ path: path("models", name) }), call({ path: address })]);
  const routes = version.operations.filter(each => ["predict", "project"].includes(each));
  const title = [h("a", { href: `#/${path("models", name)}` }, name), ` version ${number}`];
  return [
    heading(title, badge(version.algorithm), aliasBadges(model, version.version)),
    warnings(version.warnings),
    routes.length > 0 && tryCards(version, routes),
    version.operations.includes("sample") && sampleCard(version),
    h("div.halves", {}, filesCard(version, address), routes.length > 0 && version.lineage && driftCard(address)),
  ];
}
