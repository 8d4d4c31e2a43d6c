// A model, and the changes to which of its versions is live.
import { curl } from "../api/curl.js";
import { call, path, send } from "../api/requests.js";
import { h, region } from "../ui/dom.js";
import { nextPage, paged } from "../ui/paging.js";
import { card, folded, heading, link, notice, row } from "../ui/widgets.js";
import { action, keepFresh } from "../ui/work.js";
import { scoresTable } from "./metrics.js";
import { onTrial, trialCard } from "./trial.js";
import { deletion, versionsTable } from "./versions.js";

function allMetrics(versions) {
  const scores = scoresTable(Object.fromEntries(versions.map(each => [`Version ${each.version}`, each.metrics.test])));
  return scores && folded("All test metrics", scores);
}

export async function modelPage(place, name) {
  const [address, listing] = [path("models", name), paged(path("models", name, "versions"), place)];
  const [command, stale, outcome] = [curl(listing), h("div.stack"), h("div.stack", { tabindex: -1 })];
  let shown;

  /** A button that sends what `requestOf` resolves to, if anything, and then shows the model as it has become. */
  function changer(label, requestOf, look) {
    async function change() {
      const request = await requestOf();
      if (!request) return null;
      const deletes = request.method === "DELETE";
      command.show(request);
      outcome.focus();
      if (deletes && (request.path === address || shown.versions.length === 1)) {
        await send(request);
        return void (location.hash = "#/models");
      }
      await send(request).finally(refresh);
      const trial = onTrial(shown) ? `, and version ${onTrial(shown)} is on trial` : "";
      return notice(deletes ? "The version was deleted." : `Version ${shown.aliases.live} is live${trial}.`);
    }
    return action(label, outcome, change, look);
  }

  const top = region(({ aliases, overview: { version, rollback_to: earlier } }) => {
    const rollback = { path: `${address}/rollback`, query: { from: aliases.live }, method: "POST" };
    return heading(
      name,
      link(path("models", name, version), "Try it", "button"),
      earlier && changer(`Roll back to version ${earlier}`, () => rollback),
      link(path("train", name), "Train a new version", "button.primary"),
    );
  });
  const trial = region((model, live) => model.trials.live && trialCard(model, live, changer));
  const versions = region((model, page, base) => [
    versionsTable(model, page.items, base, changer),
    nextPage(page),
    allMetrics(page.items),
  ]);

  async function refresh() {
    const model = await call({ path: address, query: { overview: true } });
    if (JSON.stringify(model) === JSON.stringify(shown)) return;
    const [page, number] = [await call(listing), model.overview.version];
    const base =
      page.items.find(each => each.version === number) ?? (await call({ path: `${address}/versions/${number}` }));
    shown = model;
    top.show(model);
    trial.show({ name, aliases: model.aliases, trials: model.trials }, base);
    versions.show(model, page, base);
  }

  await refresh();
  keepFresh(place.signal, stale, refresh);
  const remove = () =>
    deletion(name, "All its versions, jobs and recorded answers go, and its callers get errors.", address);
  return [
    top,
    stale,
    outcome,
    trial,
    card("Versions", versions, command),
    row(changer("Delete the model", remove, "link")),
  ];
}
