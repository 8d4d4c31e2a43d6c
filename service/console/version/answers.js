// How the answers of /predict and /project are shown.
import { bars } from "../charts/bars.js";
import { plot } from "../charts/plot.js";
import { h, region } from "../ui/dom.js";
import { counted, distinctly, percent, rough, show } from "../ui/format.js";
import { field, quiet, select, table } from "../ui/widgets.js";

const [MOST_CLASSES, MOST_ROWS, MOST_POINTS, MOST_COLOURS] = [6, 100, 3000, 9];

const asWritten = value => (typeof value === "number" ? String(value) : show(value));

/** A number, and its interval if it has one. */
function estimate(value, interval) {
  const [middle, low, high] = distinctly([value, ...(interval ?? [])]);
  return [middle, interval && `${low} to ${high}`];
}

/** Rows count from 0, as they do in the service's warnings. `columns` are pairs of a title and a row's value. */
function rowsTable(count, kept, columns) {
  const own = Object.entries(kept ?? {}).map(([name, values]) => [name, row => asWritten(values[row])]);
  const all = [["Row", row => row], ...own.slice(0, 1), ...columns.filter(Boolean), ...own.slice(1)];
  const rows = Array.from({ length: Math.min(count, MOST_ROWS) }, (_, row) => all.map(([, value]) => value(row)));
  const more =
    count > MOST_ROWS && quiet(`The first ${MOST_ROWS} of ${counted(count, "row")}. The saved file has them all.`);
  return [
    table(
      all.map(([title]) => title),
      rows,
      "cells",
    ),
    more,
  ];
}

function predictionColumns({ targets, predictions, probabilities, classes, intervals, sets }) {
  if (targets) {
    const cell = (row, i) => estimate(predictions[row][i], intervals?.[row][i]).filter(Boolean).join(", likely ");
    return targets.map((name, i) => [name, row => cell(row, i)]);
  }
  const numbers = row => estimate(predictions[row], intervals?.[row]);
  return [
    ["Prediction", row => (classes ? asWritten(predictions[row]) : numbers(row)[0])],
    probabilities && ["Probability", row => percent(probabilities[row][classes.indexOf(predictions[row])])],
    (intervals || sets) && ["Likely", row => sets?.[row].join(" or ") ?? numbers(row)[1]],
  ];
}

/** `isShare`: what is explained is a probability. */
function reasons({ of, base, reasons: largest, other }, isShare) {
  const amount = size => (isShare ? `${(100 * size).toFixed(1)} points` : rough(size));
  const bar = (name, value) => ({
    name,
    value,
    text: (value < 0 ? "−" : "+") + amount(Math.abs(value)),
    colour: value < 0 ? "c1" : "c0",
  });
  const entries = largest.map(({ column, value, effect }) =>
    bar([column, h("small", {}, show(value ?? "missing"))], effect),
  );
  const total = largest.reduce((sum, reason) => sum + reason.effect, base + other);
  const [from, to] = isShare ? [base, Math.min(Math.max(total, 0), 1)].map(percent) : distinctly([base, total]);
  const hasOthers = Math.abs(other) > 1e-6 * Math.abs(largest[0]?.effect ?? 0);
  return h(
    "div.stack.close.reasons",
    {},
    h("h3", {}, "Why"),
    quiet(`These move ${isShare ? `the probability of ${of}` : (of ?? "the answer")} from the usual ${from} to ${to}.`),
    bars(hasOthers ? [...entries, bar("all others", other)] : entries),
  );
}

const headline = (name, text, likely) =>
  h("div", {}, name && quiet(name), h("p.answer", {}, text), likely && h("p", {}, `Likely ${likely}`));

function oneAnswer({ targets, predictions: [value], probabilities, classes, intervals, sets, explanations }) {
  if (targets) {
    return targets.map((name, i) => [
      headline(name, ...estimate(value[i], intervals?.[0][i])),
      explanations && reasons(explanations[0][i]),
    ]);
  }
  const bar = (share, i) => ({
    name: asWritten(classes[i]),
    value: share,
    text: percent(share),
    colour: classes[i] === value ? "c0" : "c9",
  });
  return [
    classes
      ? headline(null, asWritten(value), sets?.[0].join(" or "))
      : headline(null, ...estimate(value, intervals?.[0])),
    probabilities &&
      bars(
        probabilities[0]
          .map(bar)
          .sort((a, b) => b.value - a.value)
          .slice(0, MOST_CLASSES),
        1,
      ),
    explanations && reasons(explanations[0], Boolean(classes)),
  ];
}

export function predictions(answer) {
  const count = answer.predictions.length;
  return count === 1 ? oneAnswer(answer) : rowsTable(count, answer.kept, predictionColumns(answer));
}

function scatter(file, tried, colouring) {
  const dots = (name, rows) => ({ name, mark: "dots", points: rows.map(([x, y = 0]) => [x, y]) });
  const step = Math.ceil(file.projections.length / MOST_POINTS);
  const drawn = [...file.projections.keys()].filter(row => row % step === 0);
  const groups = Map.groupBy(drawn, row => (colouring ? asWritten(file.kept[colouring][row]) : "the file"));
  const series = [...groups].map(([name, rows]) =>
    dots(
      name,
      rows.map(row => file.projections[row]),
    ),
  );
  return plot([...series, tried && dots("tried here", tried)], { label: "The first two coordinates" });
}

/** `seen` holds the last file and the single rows tried since, so that each is shown among the others. */
export function projections(answer, seen) {
  const rows = answer.projections;
  if (rows.length > 1) seen.set("file", answer).delete("tried");
  else seen.set("tried", [...(seen.get("tried") ?? []), ...rows]);
  const file = seen.get("file") ?? { projections: [] };
  const labels = Object.keys(file.kept ?? {}).filter(name => new Set(file.kept[name]).size <= MOST_COLOURS);
  const colouring = select([...labels.map(name => [name, name]), ["", "nothing"]]);
  const drawing = region(name => scatter(file, seen.get("tried"), name));
  colouring.onchange = () => drawing.show(colouring.value);
  colouring.onchange();
  const coordinates = rows[0].slice(0, MOST_CLASSES).map((_, i) => [`Coordinate ${i + 1}`, row => rough(rows[row][i])]);
  return [
    drawing,
    labels.length > 0 && field("Colour by", colouring),
    rowsTable(rows.length, answer.kept, coordinates),
  ];
}
