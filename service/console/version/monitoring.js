// A version in use: whether its inputs have drifted, and how right it has been.
import { curl } from "../api/curl.js";
import { call, versionPath } from "../api/requests.js";
import { binName, histogram } from "../charts/bars.js";
import { legend, plot } from "../charts/plot.js";
import { headlines } from "../pages/metrics.js";
import { h } from "../ui/dom.js";
import { counted, figures, moment, percent } from "../ui/format.js";
import { prose } from "../ui/messages.js";
import { badge, button, card, quiet, row, stats, status } from "../ui/widgets.js";
import { attempt } from "../ui/work.js";
import { isJudged, outcomesForm, recordingForm } from "./recording.js";

const MOST_COLUMNS_SHOWN = 12;
const SIDES = [
  { name: "in training", colour: "c9" },
  { name: "lately", colour: "c0" },
];

/** Whether the version takes rows, and knows those that it learned from. */
export function isMonitored({ operations, lineage, metrics }) {
  return ["predict", "project"].some(each => operations.includes(each)) && Boolean(lineage || metrics.test);
}

function beforeAndAfter({ type, bins: all }) {
  const bins = all.filter(bin => bin.training > 0 || bin.recent > 0);
  const grown = bins.reduce((most, bin) => (bin.recent - bin.training > most.recent - most.training ? bin : most));
  const name = `${type === "text" && grown.kind === "range" ? "length " : ""}${binName(grown, type)}`;
  return [
    histogram(
      bins,
      type,
      bin => [bin.training, bin.recent],
      SIDES.map(side => side.colour),
    ),
    h("small", {}, `${name}: ${percent(grown.training)} → ${percent(grown.recent)}`),
  ];
}

async function drift(version) {
  const found = await call({ path: versionPath(version, "drift") });
  if (!found.enough_rows) return status(found.summary, " What is only tried in this console does not count.");
  const distributions = version.withheld ? [] : (await call({ path: versionPath(version, "drift", "bins") })).columns;
  const columns = found.columns
    .toSorted((a, b) => b.drifted - a.drifted || b.score - a.score)
    .slice(0, MOST_COLUMNS_SHOWN);
  const item = ({ name, drifted, score }) => {
    const own = distributions.find(column => column.name === name);
    const change = own ? beforeAndAfter(own) : h("small", {}, `A share of its rows changed by ${percent(score)}.`);
    return h("li", {}, row(h("h3", {}, name), drifted && badge("drifted", "bad")), change);
  };
  return [
    status(`${found.summary} The latest came on ${moment(found.last_seen)}.`),
    distributions.length > 0 && legend(SIDES),
    h("ul.compared", {}, columns.map(item)),
    columns.length < found.columns.length &&
      quiet(`These ${columns.length} of ${found.columns.length} columns changed most.`),
  ];
}

async function performance(version) {
  const { rows, metrics, degraded, summary, period, periods } = await call({
    path: versionPath(version, "performance"),
  });
  if (!rows)
    return status("No recorded answer has an outcome yet. What is only tried in this console is not recorded.");
  const [tested, metric] = [version.metrics.test, version.classes ? "accuracy" : "rmse"];
  const stat = name => {
    const [live, test] = figures([metrics[name], tested?.[name]]);
    return [name, live, tested && `tested ${test}`];
  };
  const points = periods.map(each => [Date.parse(each.start) / 1000, each.metrics[metric]]);
  const level = tested && {
    name: "on its test rows",
    mark: "level",
    colour: "c9",
    points: [[points[0][0], tested[metric]]],
  };
  return [
    stats([...headlines(metrics).map(stat), ["judged on", counted(rows, "outcome")]]),
    status(degraded && [badge("degraded", "bad"), " "], prose(summary)),
    plot([{ name: `${metric} in use`, mark: "path", points }, level], {
      label: `By the ${period} of the answer`,
      byTime: true,
    }),
  ];
}

/** A card that shows what `load` gives, and can `check` again. */
function liveCard(title, version, route, load) {
  const outlet = h("div.stack");
  const check = () => attempt(outlet, () => load(version), "Loading…");
  const top = h("div.row.heading", {}, h("h2", {}, title), button("Check again", check, "small"));
  check();
  return { element: card(null, top, outlet, curl({ path: versionPath(version, route) })), check };
}

export const hasMonitoring = version => isMonitored(version) || (isJudged(version) && !version.withheld);

export function monitoringCards(version) {
  const drifting = isMonitored(version) && liveCard("Drift", version, "drift", drift);
  if (version.withheld) return drifting.element;
  const judging = isJudged(version) && liveCard("How right it has been", version, "performance", performance);
  const forms = [
    version.operations.includes("predict") &&
      card(
        "Score a file",
        recordingForm([version], () => drifting.check?.()),
      ),
    judging && card("Add outcomes", outcomesForm(version, judging.check)),
  ];
  return [drifting.element, judging.element, h("div.halves", {}, forms)];
}
