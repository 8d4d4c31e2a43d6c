// A model's versions, each beside the live one.
import { path, versionPath } from "../api/requests.js";
import { ask } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { figures, moment } from "../ui/format.js";
import { badge, link, quiet, row, table } from "../ui/widgets.js";
import { differences } from "./differences.js";
import { promotionReason } from "./endings.js";
import { headlines } from "./metrics.js";
import { roleBadges, warningBadges } from "./models.js";
import { askForTrial, setLive } from "./trial.js";

const MOST_DIFFERENCES = 6;

async function promotion(model, { version, incompatible }) {
  const effect = h("p.error", {}, `It would break callers of version ${model.aliases.live}: ${incompatible}.`);
  const agreed = !incompatible || (await ask(`Promote version ${version}?`, effect, "Promote anyway", "danger"));
  return agreed && setLive(model, { version });
}

/** Asks first, and resolves to the request that deletes `target`, or to false. */
export async function deletion(title, effect, target) {
  const agreed = await ask(`Delete ${title}?`, quiet(`${effect} This cannot be undone.`), "Delete", "danger");
  return agreed && { path: target, method: "DELETE" };
}

function whatDiffers(version, base) {
  if (version.version === base.version) return quiet(`${version.algorithm}; the others are compared with it`);
  const found = differences(version, base);
  const lines = found.length > MOST_DIFFERENCES ? [...found.slice(0, MOST_DIFFERENCES), "and more"] : found;
  const wasHeldBack = !version.promotion.promoted && version.lineage?.request.promote !== "never";
  return [
    lines.length
      ? h(
          "ul",
          {},
          lines.map(line => h("li", {}, line)),
        )
      : quiet("the same data and settings"),
    wasHeldBack && h("small", {}, "Held back. ", promotionReason(version.promotion)),
  ];
}

function actions(model, version, changer) {
  const [{ live }, number] = [model.aliases, version.version];
  const offer = (verb, requestOf) =>
    Object.assign(changer(verb, requestOf, "small"), { ariaLabel: `${verb} version ${number}` });
  const remove = () =>
    deletion(`version ${number}`, "Its files, its report and its recorded answers go.", versionPath(version));
  return h(
    "div.row.actions",
    {},
    number !== live && offer("Promote", () => promotion(model, version)),
    live && number !== live && !version.incompatible && offer("Canary", () => askForTrial(model, version)),
    roleBadges(model, number).length === 0 && offer("Delete", remove),
  );
}

/** `base` is the version that the others are compared with. `changer` is as for `trialCard`. */
export function versionsTable(model, versions, base, changer) {
  const metrics = headlines(...versions.map(each => each.metrics.test)).slice(0, 2);
  const scores = metrics.map(name => figures(versions.map(each => each.metrics.test?.[name])));
  const cells = (each, i) => {
    const title = link(path("models", model.name, each.version), `Version ${each.version}`);
    const serious = each.warnings.filter(warning => warning.level === "serious").map(warning => warning.code);
    return [
      h("div", {}, row(title, roleBadges(model, each.version)), h("small", {}, moment(each.created_at))),
      h(
        "div.stack.close",
        {},
        whatDiffers(each, base),
        row(each.incompatible && badge("incompatible", "bad"), warningBadges(serious)),
      ),
      ...scores.map(column => column[i]),
      actions(model, each, changer),
    ];
  };
  return table(["Version", "What differs", ...metrics, ""], versions.map(cells), "stacked");
}
