import { h, table } from "./dom.js";

/** The names of the single figures in these sets of scores. */
export function metricNames(...sets) {
  const figures = sets.flatMap(scores => Object.entries(scores ?? {}).filter(([, value]) => typeof value === "number"));
  return [...new Set(figures.map(([name]) => name))];
}

export const refitNote = version =>
  version.refit && h("p.quiet", {}, "These figures come from before it was fitted again on all rows.");

export function metricsTable({ test, baseline, train }) {
  const parts = Object.entries({ Test: test, Baseline: baseline, Training: train }).filter(([, scores]) => scores);
  const rows = metricNames(test, train).map(name => [name, ...parts.map(([, scores]) => scores[name])]);
  for (const [target, own] of Object.entries(train?.per_target ?? {})) {
    const cells = name => parts.map(([, scores]) => scores.per_target?.[target][name]);
    rows.push(...metricNames(own).map(name => [`${name} of ${target}`, ...cells(name)]));
  }
  return rows.length > 0 && table(["Metric", ...parts.map(([title]) => title)], rows);
}
