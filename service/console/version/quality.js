// How good a version is: on its test rows, among its search's candidates, and on a file of the person's own.
import { curl } from "../api/curl.js";
import { downloads } from "../api/download.js";
import { call, reference, versionPath } from "../api/requests.js";
import { leaderboard, metricNames, metricsTable, refitNote, scoresTable } from "../pages/metrics.js";
import { h, reveal } from "../ui/dom.js";
import { dropZone } from "../ui/files.js";
import { figure } from "../ui/format.js";
import { warnings } from "../ui/messages.js";
import { card, folded, quiet, table } from "../ui/widgets.js";
import { attempt } from "../ui/work.js";
import { costsCard } from "./costs.js";
import { isJudged } from "./recording.js";

function metricsCard(version) {
  const file = (route, ending) => ({
    path: versionPath(version, route),
    saveAs: `${version.model}-${version.version}.${ending}`,
  });
  const href = `console/report.html?${new URLSearchParams({ model: version.model, version: version.version })}`;
  const details = metricNames(version.details).map(name => [name, figure(version.details[name])]);
  return card(
    "Metrics",
    metricsTable(version.metrics) || quiet("It has not been measured here."),
    refitNote(version.refit),
    details.length > 0 && folded("Details of the fit", table(["Detail", "Value"], details)),
    downloads([["Save ONNX", file("artifact", "onnx")]], h("a.button.primary", { href }, "Open the report")),
  );
}

function evaluationCard(version) {
  const [outlet, command] = [h("div.stack"), curl()];
  async function evaluate(file) {
    const request = { path: "evaluate", form: { file, model: reference(version) } };
    command.show(request);
    await attempt(outlet, async () => {
      const { metrics, baseline, warnings: notices } = await call(request);
      return [warnings(notices), scoresTable({ "This file": metrics, Baseline: baseline })];
    });
    reveal(outlet);
  }
  const folders = Boolean(version.signature.image);
  const zone = dropZone("Drop a file with the true values", "Rows that it learned from flatter it", evaluate, {
    folders,
  });
  return card("On other rows", zone, outlet, command);
}

export function qualityCards(version) {
  const { leaderboard: candidates, members } = version.details;
  const hasCosts = version.task === "classification" && version.metrics.test && !version.withheld;
  const others = [
    candidates?.length > 0 && card("Leaderboard", leaderboard(candidates, members)),
    isJudged(version) && !version.withheld && evaluationCard(version),
  ];
  return [hasCosts && costsCard(version), h("div.halves", {}, metricsCard(version), h("div.stack", {}, others))];
}
