// Sends a version one row, a file or a drawing.
import { curl } from "../api/curl.js";
import { downloads } from "../api/download.js";
import { call, reference } from "../api/requests.js";
import { control } from "../ui/controls.js";
import { h, reveal } from "../ui/dom.js";
import { dropZone, isPicture, stem } from "../ui/files.js";
import { problem, warnings } from "../ui/messages.js";
import { button, card, field, folded, quiet, row, select, tick } from "../ui/widgets.js";
import { attempt, settle } from "../ui/work.js";
import { predictions, projections } from "./answers.js";
import { likelyKept, withoutAbsent } from "./keeping.js";
import { isMonitored } from "./monitoring.js";
import { drawingPad } from "./pad.js";
import { isRecordable, scoreInJob } from "./recording.js";
import { rowForm } from "./row.js";

const LABELS = { predict: "Predict", project: "Project" };
const COVERAGES = [0.8, 0.9, 0.95, 0.99];
const [REASONS, LONG_FILE_BYTES] = [6, 16 * 2 ** 20];
const ABOUT_KEEPING = "Left empty, they are those that the model does not take, as far as the console can tell.";

/** The coverages that the version's test rows are enough for. A regression starts with an interval. */
function coverageSelect(version) {
  const { test } = version.metrics;
  const rows = isRecordable(version) && test ? (test.effective_rows ?? test.rows) : 0;
  const possible = COVERAGES.filter(share => rows >= Math.round(share / (1 - share)));
  const options = [["", "none"], ...possible.map(share => [share, `${Math.round(100 * share)}%`])];
  return possible.length > 0 && select(options, version.classes ? "" : 0.9);
}

/** The request for what a projection's inputs are rebuilt as: pictures in a grid, or rows. */
function reconstructions(request, name, image) {
  const [body, [accept, ending]] = [request.json ? "json" : "form", image ? ["image/png", "png"] : ["text/csv", "csv"]];
  return {
    ...request,
    [body]: { ...request[body], reconstruct: true },
    accept,
    saveAs: `${name}-reconstructed.${ending}`,
  };
}

export function tryCards(version, routes) {
  const [model, { image }] = [reference(version), version.signature];
  const [route, coverage] = [select(routes.map(each => [each, each])), coverageSelect(version)];
  const reasons =
    !image && routes.includes("predict") && isMonitored(version) && tick("Give the reasons for a row's answer", true);
  const kept = control({ type: "array", items: { type: "string" } });
  const [outlet, command] = [h("div.stack", { "aria-live": "polite" }), curl()];
  const [form, submit] = [!image && rowForm(version), h("button.primary", {}, LABELS[routes[0]])];
  const projected = new Map();
  let file; // the one whose answers are shown

  const predicts = () => route.value === "predict";
  const options = () => ({ model, ...(predicts() && coverage.value && { coverage: Number(coverage.value) }) });

  function rowRequest() {
    const explain = predicts() && reasons.input?.checked ? REASONS : undefined;
    return { path: route.value, json: { ...options(), inputs: [form.row()], explain }, trying: true };
  }

  function forget() {
    file = null;
    command.show(form && rowRequest());
    settle(
      outlet,
      quiet(image ? "Draw or drop a picture." : `Press ${LABELS[route.value]} for this row, or drop a file.`),
    );
  }

  async function answer(request, name) {
    command.show(request);
    const answered = await call(request);
    const asCsv = { ...request, accept: "text/csv", saveAs: `${name}-${predicts() ? "answers" : "projections"}.csv` };
    const shown = answered.projections ? projections(answered, projected) : predictions(answered);
    const restores = answered.projections && version.operations.includes("reconstruct");
    const offers = [
      ["Save as CSV", asCsv],
      restores && ["Save the reconstructions", reconstructions(request, name, image)],
    ];
    return [warnings(answered.warnings), shown, downloads(offers)];
  }

  async function fileAnswer(chosen, keep) {
    const request = { path: route.value, form: { file: chosen, ...options(), keep }, trying: true };
    const canQueue = predicts() && !version.withheld && !isPicture(chosen);
    const queue = () => scoreInJob({ ...request, path: "score" }, command);
    try {
      return await (canQueue && chosen.size > LONG_FILE_BYTES ? queue() : answer(request, stem(chosen.name)));
    } catch (error) {
      const guessedWrong = keep && !kept.get() && error.message.includes("`keep`");
      if (guessedWrong) return fileAnswer(chosen, withoutAbsent(keep, error));
      const helps = canQueue && (error.errors?.some(fault => fault.row != null) || error.status === 413);
      return problem(error, helps ? [button("Score the rows that can be read", () => ask(queue), "small")] : []);
    }
  }

  const ask = work => attempt(outlet, work).then(() => reveal(answerCard));

  function answerFor(chosen) {
    file = chosen;
    return async () => fileAnswer(chosen, kept.get() ?? (await likelyKept(chosen, version)));
  }

  function onsubmit(event) {
    event.preventDefault();
    file = null;
    ask(() => answer(rowRequest(), version.model));
  }

  function optionChanged() {
    submit.textContent = LABELS[route.value];
    if (file) attempt(outlet, answerFor(file));
    else forget();
  }

  const settings = [
    routes.length > 1 && field("Operation", route),
    coverage && field(version.classes ? "Set of likely classes" : "Interval", coverage),
  ];
  // The page does not scroll to a drawing's answer, since the pad has to stay under the pen.
  const entry = form
    ? h("form.stack", { onsubmit, oninput: forget }, form.element, row(submit))
    : drawingPad(image, drawing => attempt(outlet, answerFor(drawing)), forget);
  const take = chosen => ask(answerFor(chosen));
  const others = card(
    null,
    image
      ? dropZone("Or drop pictures", "One or several, a folder, a zip or an npz", take, { folders: true })
      : dropZone("Or drop a file of rows", "With the columns of the training file", take),
    h(
      "div.stack",
      { onchange: optionChanged },
      settings.some(Boolean) && h("div.fields", {}, settings),
      reasons,
      form &&
        folded(
          "Ids and other columns of a file",
          field("Columns to copy into the answers", kept.element, ABOUT_KEEPING),
        ),
    ),
  );
  const answerCard = card("Answer", outlet, command);
  forget();
  return h("div.trying", {}, card(null, entry), answerCard, others);
}
