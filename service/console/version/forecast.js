// A forecast with its bands, after the series' latest values.
import { curl } from "../api/curl.js";
import { downloads } from "../api/download.js";
import { call, reference } from "../api/requests.js";
import { plot } from "../charts/plot.js";
import { asNumber } from "../ui/controls.js";
import { fill, h, region } from "../ui/dom.js";
import { dropZone } from "../ui/files.js";
import { distinctly } from "../ui/format.js";
import { warnings } from "../ui/messages.js";
import { button, card, field, folded, quiet, row, select, table, textInput } from "../ui/widgets.js";
import { attempt, settle } from "../ui/work.js";

const [PAST_HORIZONS, MIN_PAST] = [3, 36];
const COVERAGES = [0.5, 0.8, 0.9, 0.95];

/** A time is a number, or ISO text in UTC. */
const positionOf = time =>
  typeof time === "number" ? time : Date.parse(/T[\d:.]+$/.test(time) ? `${time}Z` : time) / 1000;

function oneSeries(forecasts, past, coverage, label) {
  const points = (rows, name) => rows.map(each => [positionOf(each.time), each[name]]);
  const [known, hasBand] = [points(past, "value"), forecasts[0].low != null];
  const start = known.slice(-1); // the forecast and its band grow out of the last known value
  const outline = [...start, ...points(forecasts, "high"), ...points(forecasts, "low").reverse()];
  const series = [
    known.length > 0 && { name: "so far", mark: "line", colour: "c1", points: known },
    { name: "forecast", mark: "line", colour: "c0", points: [...start, ...points(forecasts, "prediction")] },
    hasBand && { name: `${Math.round(100 * coverage)}% band`, mark: "band", colour: "c0", points: outline },
    { mark: "dots", colour: "c0", points: points(forecasts, "prediction") },
  ];
  const cells = ({ time, prediction, low, high }) => [
    String(time),
    ...distinctly(hasBand ? [prediction, low, high] : [prediction]),
  ];
  return [
    plot(series, { label, byTime: typeof forecasts[0].time !== "number" }),
    folded("As a table", table(["Time", "Forecast", ...(hasBand ? ["Low", "High"] : [])], forecasts.map(cells))),
  ];
}

/** A drop zone that holds on to its `file`. */
function heldFile(title, hint, changed) {
  const [held, state] = [{ file: null }, h("div")];
  function hold(file) {
    held.file = file;
    fill(
      state,
      file &&
        row(
          file.name,
          button("Remove", () => hold(null), "link"),
        ),
    );
    changed();
  }
  return Object.assign(held, { element: h("div.stack.close", {}, dropZone(title, hint, hold), state) });
}

export function forecastCards(version) {
  const { horizon: usual, known = [], step } = version.details;
  const horizon = textInput({ value: usual });
  const coverage = select([["", "none"], ...COVERAGES.map(share => [share, `${100 * share}%`])], 0.8);
  const history = heldFile("Drop newer rows", "They replace the stored end of their series", forecast);
  const future =
    known.length > 0 && heldFile("Drop the rows ahead", `With their times, and ${known.join(", ")}`, forecast);
  const [outlet, command] = [h("div.stack"), curl()];
  let chosen;

  function request(more) {
    const asked = {
      horizon: horizon.value.trim() ? asNumber(horizon.value) : undefined,
      coverage: Number(coverage.value) || undefined,
    };
    const [fields, files] = [
      { model: reference(version), ...asked, ...more },
      { history: history.file, future: future.file },
    ];
    return {
      path: "forecast",
      trying: true,
      ...(history.file || future.file ? { form: { ...fields, ...files } } : { json: fields }),
    };
  }

  async function answer() {
    // A key of the scope `predict` is shown no training rows.
    const answered = await call(request(!version.withheld && { past: Math.max(MIN_PAST, PAST_HORIZONS * usual) }));
    const [ahead, before] = [answered.forecasts, answered.past ?? []].map(rows =>
      Map.groupBy(rows, each => String(each.series)),
    );
    const names = select(
      [...ahead.keys()].map(name => [name, name]),
      chosen,
    );
    const label = `${version.target}, in steps of ${step}`;
    const shown = region(name => oneSeries(ahead.get(name), before.get(name) ?? [], coverage.value, label));
    names.onchange = () => shown.show((chosen = names.value));
    names.onchange();
    const asCsv = { ...request(), accept: "text/csv", saveAs: `${version.model}-forecast.csv` };
    const choosing = ahead.size > 1 && h("div.fields", {}, field("Series", names));
    return [warnings(answered.warnings), choosing, shown, downloads([["Save as CSV", asCsv]])];
  }

  function forecast() {
    command.show(request());
    if (future && !future.file) settle(outlet, quiet("This model needs the rows ahead. Drop them below."));
    else attempt(outlet, answer);
  }

  forecast();
  const fields = h("div.fields", { onchange: forecast }, field("Steps ahead", horizon), field("Band", coverage));
  return [card("Forecast", fields, outlet, command), card(null, h("div.halves", {}, future.element, history.element))];
}
