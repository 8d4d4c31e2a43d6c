import { call, curl, path } from "./api.js";
import { badge, card, empty, fill, h, heading, moment, press, show, table } from "./dom.js";
import { metricNames } from "./metrics.js";
import { nextPage, paged } from "./paging.js";

const HEADLINES = ["accuracy", "r2", "reconstruction_rmse"];

export function aliasBadges(model, number) {
  const aliases = Object.keys(model.aliases).filter(alias => model.aliases[alias] === number);
  return aliases.map(alias => badge(alias, alias === "live" ? "good" : "plain"));
}

function seriousBadges(version) {
  const codes = version.warnings.filter(warning => warning.level === "serious").map(warning => warning.code);
  return [...new Set(codes)].map(code => badge(code, "bad"));
}

async function modelRow(model) {
  const live = model.aliases.live;
  const version = await call({ path: path("models", model.name, "versions", live ?? model.versions.at(-1)) });
  const metric = HEADLINES.find(name => version.metrics.test?.[name] != null);
  return [
    h("a", { href: `#/${path("models", model.name)}` }, model.name),
    live ? badge(`version ${live}`, "good") : null,
    version.algorithm,
    version.task,
    metric && `${metric} ${show(version.metrics.test[metric])}`,
    model.versions.length,
    h("a", { href: `#/${path("models", model.name, version.version)}`, "aria-label": `Try ${model.name}` }, "Try"),
  ];
}

export async function modelsPage({ cursor }) {
  const request = paged("models", cursor);
  const page = await call(request);
  if (!page.items.length) {
    return [heading("Models"), empty("No models yet", "Drop a table or a zip of pictures, and get a served model.")];
  }
  const rows = await Promise.all(page.items.map(modelRow));
  const list = table(["Model", "Live", "Algorithm", "Task", "On its test rows", "Versions", ""], rows);
  const train = h("a.button.primary", { href: "#/train" }, "Train a model");
  return [heading("Models", train), card(null, list, nextPage(page), curl(request))];
}

export async function modelPage({ cursor }, name) {
  const listing = paged(path("models", name, "versions"), cursor);
  const [model, page] = await Promise.all([call({ path: path("models", name) }), call(listing)]);
  const [comparison, command, outcome] = [h("div"), h("div", {}, curl(listing)), h("div.stack", { tabindex: -1 })];

  function changer(label, request) {
    const change = async () => {
      fill(command, curl(request));
      const changed = await call(request);
      draw(changed);
      return h("p", { role: "status" }, `Version ${changed.aliases.live} is live now.`);
    };
    const button = h("button", { onclick: () => press(button, outcome, change).then(() => outcome.focus()) }, label);
    return button;
  }

  function draw(model) {
    const row = (title, value) => [title, ...page.items.map(value)];
    const link = ({ version }) => h("a", { href: `#/${path("models", name, version)}` }, `Version ${version}`);
    const promoter = ({ version }) =>
      changer("Promote", { path: path("models", name, "aliases", "live"), method: "PUT", json: { version } });
    const tests = metricNames(...page.items.map(each => each.metrics.test));
    const rows = [
      row("Aliases", each => h("span.row", {}, aliasBadges(model, each.version))),
      row("Algorithm", each => each.algorithm),
      row("Published", each => moment(each.created_at)),
      ...tests.map(metric => row(`Test ${metric}`, each => each.metrics.test?.[metric])),
      page.items.some(each => each.refit) && row("Fitted again after its test", each => (each.refit ? "yes" : "no")),
      row("Serious warnings", each => h("span.row", {}, seriousBadges(each))),
      row("At publishing", each => h("small", {}, each.promotion.reason)),
      row("", each => (each.version === model.aliases.live ? "" : promoter(each))),
    ];
    fill(comparison, table(row("", link), rows.filter(Boolean)));
  }

  draw(model);
  const back = changer("Roll back", { path: path("models", name, "rollback"), method: "POST" });
  const again = h("a.button.primary", { href: `#/${path("train", name)}` }, "Train a new version");
  return [heading(name, back, again), card("Versions", comparison, nextPage(page), outcome, command)];
}
