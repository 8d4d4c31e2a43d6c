// Another version on trial against the live one: started, compared, and promoted or withdrawn.
import { curl } from "../api/curl.js";
import { call, path, versionPath } from "../api/requests.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { percent } from "../ui/format.js";
import { prose } from "../ui/messages.js";
import { button, card, field, folded, quiet, row, status, tick } from "../ui/widgets.js";
import { attempt } from "../ui/work.js";
import { isRecordable, outcomesForm, recordingForm } from "../version/recording.js";
import { scoresTable } from "./metrics.js";

const USUAL_SHARE = 0.1;

export const onTrial = model => model.trials.live?.canary?.version ?? model.trials.live?.shadow;

/** The request that points `live` at a version, unless it has moved since `model` was read. */
export function setLive(model, json) {
  return {
    path: path("models", model.name, "aliases", "live"),
    query: { from: model.aliases.live },
    method: "PUT",
    json,
  };
}

/** Asks for a trial's terms, and resolves to the request that starts it, or to nothing. */
export async function askForTrial(model, version) {
  const [{ live }, number, running] = [model.aliases, version.version, model.trials.live];
  const share = h("input", {
    type: "range",
    min: 0,
    max: 100,
    value: Math.round(100 * (running?.canary?.share ?? USUAL_SHARE)),
  });
  const goesOn = onTrial(model) === number;
  const shadow = tick(
    "It also scores every recorded call, so that the two can be compared",
    goesOn ? running.shadow === number : isRecordable(version),
  );
  const split = h("output");
  share.oninput = () =>
    (split.textContent = `Version ${number} answers ${share.value}% of the calls, and version ${live} the rest.`);
  share.oninput();
  const replaced = running && !goesOn && quiet(`This ends the trial of version ${onTrial(model)}.`);
  const content = [field("Share of the calls", share, split), isRecordable(version) && shadow, replaced];
  if (!(await ask(`Try version ${number} as a canary`, content, "Start the trial"))) return null;
  const canary = { version: number, share: share.value / 100 };
  const otherShadow = goesOn && running.shadow !== number ? running.shadow : undefined;
  return setLive(model, { version: live, canary, shadow: shadow.input.checked ? number : otherShadow });
}

function comparison(live, tried) {
  const [request, outlet] = [{ path: versionPath(tried, "comparison") }, h("div.stack")];
  async function verdict() {
    const { rows, summary, metrics, against_metrics: against } = await call(request);
    const parts = { [`Version ${tried.version}`]: metrics, [`Version ${live.version}, live`]: against };
    return [status(prose(summary)), rows > 0 && scoresTable(parts)];
  }
  const compare = () => attempt(outlet, verdict, "Comparing…");
  const forms = h("div.halves", {}, recordingForm([live, tried], compare), outcomesForm(live, compare));
  compare();
  return {
    outlet,
    again: button("Compare again", compare),
    feeding: folded("Score a file with both, and add outcomes", forms, curl(request)),
  };
}

/** `changer(label, requestOf, look)` gives a button that changes the model. `live` is the live version. */
export function trialCard(model, live, changer) {
  const { canary, shadow } = model.trials.live;
  const tried = { ...live, version: onTrial(model) }; // it is compatible, and so alike in all that matters here
  const compared = isRecordable(live) && !live.withheld ? comparison(live, tried) : {};
  return card(
    `Version ${tried.version} is on trial`,
    quiet(
      canary && `Version ${canary.version} answers ${percent(canary.share)} of the calls. `,
      shadow && `Version ${shadow} scores each recorded call in the background.`,
    ),
    compared.outlet,
    row(
      changer(`Make version ${tried.version} live`, () => setLive(model, { version: tried.version }), "primary"),
      changer("Change its share", () => askForTrial(model, tried)),
      changer("End the trial", () => setLive(model, { version: live.version })),
      compared.again,
    ),
    compared.feeding,
  );
}
