// How the answers of /predict and /project are shown.
import { h, show, table } from "./dom.js";
import { scatterPlot } from "./plots.js";

const [MOST_CLASSES, MOST_ROWS, MOST_POINTS] = [6, 100, 3000];

const percent = share => `${(100 * share).toFixed(1)}%`;
const shownOf = (most, total) => total > most && h("p.quiet", {}, `${most} of ${total} rows are shown.`);

function covered({ intervals, sets }, row) {
  return intervals?.[row].map(show).join(" to ") ?? sets?.[row].join(" or ");
}

function severalTargets({ targets, predictions, intervals }) {
  const likely = (row, i) => (intervals ? ` (${intervals[row][i].map(show).join(" to ")})` : "");
  const cells = (values, row) => [row + 1, ...values.map((value, i) => show(value) + likely(row, i))];
  return [table(["Row", ...targets], predictions.slice(0, MOST_ROWS).map(cells)), shownOf(MOST_ROWS, predictions.length)];
}

export function predictions(answer) {
  if (answer.targets) return severalTargets(answer);
  const { predictions, probabilities, classes } = answer;
  const named = value => (classes ? String(value) : show(value));
  if (predictions.length > 1) {
    const columns = [
      ["Row", row => row + 1],
      ["Prediction", row => named(predictions[row])],
      probabilities && ["Probability", row => percent(probabilities[row][classes.indexOf(predictions[row])])],
      covered(answer, 0) && ["Likely", row => covered(answer, row)],
    ].filter(Boolean);
    const rows = predictions.slice(0, MOST_ROWS).map((_, row) => columns.map(([, value]) => value(row)));
    return [table(columns.map(([title]) => title), rows), shownOf(MOST_ROWS, predictions.length)];
  }
  const ranked = probabilities?.[0].map((share, i) => [named(classes[i]), share]).sort((a, b) => b[1] - a[1]);
  const bars = ([name, share]) => [name, percent(share), h("progress", { value: share, "aria-label": name })];
  return [
    h("p.answer", {}, named(predictions[0])),
    covered(answer, 0) && h("p", {}, `At that coverage: ${covered(answer, 0)}`),
    ranked && table(["Class", "Probability", ""], ranked.slice(0, MOST_CLASSES).map(bars)),
  ];
}

/** `points` holds the last file's rows and the single rows tried since, so that each is seen among the others. */
export function projections({ projections, kept }, points) {
  const single = projections.length === 1;
  const [labels] = Object.values(kept ?? {});
  if (!single) points.clear();
  const step = Math.max(1, projections.length / MOST_POINTS);
  for (let at = 0; at < projections.length; at += step) {
    const row = Math.floor(at);
    const name = single ? "tried here" : labels ? show(labels[row]) : "the file";
    points.set(name, points.get(name) ?? []).get(name).push([projections[row][0], projections[row][1] ?? 0]);
  }
  const coordinates = single && h("p", {}, projections[0].slice(0, MOST_CLASSES).map(show).join(", "));
  return [coordinates, scatterPlot(points), shownOf(MOST_POINTS, projections.length)];
}
