// A version's or a job's figures.
import { bars } from "../charts/bars.js";
import { typed } from "../ui/controls.js";
import { h } from "../ui/dom.js";
import { counted, figure, figures, percent } from "../ui/format.js";
import { quiet, stats, table } from "../ui/widgets.js";

const HEADLINES = ["accuracy", "roc_auc", "log_loss", "mase", "r2", "rmse", "mae", "reconstruction_rmse", "mean_score"];
const HIGHER_IS_BETTER = ["accuracy", "balanced_accuracy", "f1_macro", "roc_auc", "average_precision", "r2"];
const ABOUT_A_TRIAL = ["algorithm", "params", "preprocess", "trials", "weight"];

/** The names of the single figures in these sets of scores. */
export function metricNames(...sets) {
  const numbers = sets.flatMap(scores => Object.entries(scores ?? {}).filter(([, value]) => typeof value === "number"));
  return [...new Set(numbers.map(([name]) => name))];
}

/** The few that say most, the most telling first. */
export const headlines = (...sets) => HEADLINES.filter(name => metricNames(...sets).includes(name)).slice(0, 3);

/** The headline figures on the test rows, each beside its baseline's. */
export function headlineStats({ test, baseline }) {
  const stat = name => [name, figure(test[name]), baseline?.[name] != null && `baseline ${figure(baseline[name])}`];
  return test && stats([...headlines(test).map(stat), test.rows != null && ["tested on", counted(test.rows, "row")]]);
}

/** `parts` maps each column's title to its scores. */
export function scoresTable(parts) {
  const given = Object.entries(parts).filter(([, scores]) => scores);
  const line = (title, scoreOf) => [title, ...figures(given.map(([, scores]) => scoreOf(scores)))];
  const rows = metricNames(...given.map(([, scores]) => scores)).map(name => line(name, scores => scores[name]));
  for (const [target, own] of Object.entries(given[0]?.[1].per_target ?? {})) {
    rows.push(
      ...metricNames(own).map(name => line(`${name} of ${target}`, scores => scores.per_target?.[target]?.[name])),
    );
  }
  return rows.length > 0 && table(["Metric", ...given.map(([title]) => title)], rows);
}

export const metricsTable = ({ test, baseline, train }) =>
  scoresTable({ Test: test, Baseline: baseline, Training: train });
export const refitNote = refit => refit && quiet("These figures come from before it was fitted again on all rows.");

/** A search's candidates, the best first, and the `members` of an ensemble. */
export function leaderboard(rows, members = []) {
  const metric = Object.keys(rows[0]).find(name => !ABOUT_A_TRIAL.includes(name));
  const scores = figures(rows.map(each => each[metric]));
  const tunesOne = rows.every(each => each.algorithm === rows[0].algorithm);
  const entry = (each, i) => {
    const weight = members
      .filter(member => member.algorithm === each.algorithm)
      .reduce((sum, member) => sum + member.weight, 0);
    const facts = [each.trials > 1 && `best of ${each.trials}`, weight > 0 && `${percent(weight)} of the ensemble`];
    const settings = typed({ ...each.params, ...each.preprocess });
    const name = h(
      "span",
      { title: settings },
      each.algorithm,
      h("small", {}, tunesOne ? settings : facts.filter(Boolean).join(", ")),
    );
    return { name, value: Math.max(0, each[metric]), text: scores[i], colour: i ? "c9" : "c0" };
  };
  const better = HIGHER_IS_BETTER.includes(metric) ? "higher" : "lower";
  return [quiet(`By ${metric} in cross-validation: ${better} is better.`), bars(rows.map(entry))];
}
