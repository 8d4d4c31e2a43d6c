import { curl } from "../api/curl.js";
import { downloads } from "../api/download.js";
import { call, reference, send } from "../api/requests.js";
import { asNumber } from "../ui/controls.js";
import { h, reveal } from "../ui/dom.js";
import { warnings } from "../ui/messages.js";
import { card, field, quiet, row, select, table, textInput } from "../ui/widgets.js";
import { press, settle } from "../ui/work.js";

const [MOST_ROWS, SEEDS] = [100, 1e6];

const savedAs = (version, request, ending, accept) => ({
  ...request,
  accept,
  saveAs: `${version.model}-samples.${ending}`,
});

async function pictures(version, request) {
  const src = URL.createObjectURL(await (await send(request)).blob());
  const [png, npy] = [
    savedAs(version, request, "png", "image/png"),
    savedAs(version, request, "npy", "application/x-npy"),
  ];
  return [
    h("img.samples", { src, alt: "A grid of samples", onload: () => URL.revokeObjectURL(src) }),
    downloads([
      ["Save as PNG", png],
      ["Save as npy", npy],
    ]),
  ];
}

async function rows(version, request) {
  const { samples, labels, warnings: notices } = await call(request);
  const names = version.inputs.map(input => input.name);
  const cells = (sample, i) => [...names.map(name => sample[name]), ...(labels ? [labels[i]] : [])];
  return [
    warnings(notices),
    table(
      [...names, ...(labels ? [version.target ?? "cluster"] : [])],
      samples.slice(0, MOST_ROWS).map(cells),
      "cells",
    ),
    samples.length > MOST_ROWS && quiet(`The first ${MOST_ROWS}. The saved file has them all.`),
    downloads([["Save as CSV", savedAs(version, request, "csv", "text/csv")]]),
  ];
}

export function sampleCard(version) {
  const { image } = version.signature;
  const count = textInput({ value: image ? 36 : 10, required: true });
  const seed = textInput({ placeholder: "a new one each time" });
  const label = version.classes && select([["", "any"], ...version.classes.map((each, i) => [i, String(each)])]);
  const [outlet, command, submit] = [h("div.stack"), curl(), h("button.primary", {}, "Sample")];

  function request(drawnSeed) {
    // A typed seed stays text, since it may have more digits than JavaScript keeps.
    const json = { model: reference(version), n: asNumber(count.value), seed: seed.value.trim() || drawnSeed };
    if (label?.value) json.label = version.classes[label.value];
    return { path: "sample", json, ...(image && { accept: "image/png", saveAs: "samples.png" }) };
  }

  function onsubmit(event) {
    event.preventDefault();
    const seeded = request(Math.floor(Math.random() * SEEDS)); // so that a saved file holds the samples on show
    command.show(seeded);
    press(submit, outlet, () => (image ? pictures : rows)(version, seeded)).then(() => reveal(outlet));
  }

  function oninput() {
    command.show(request());
    settle(outlet);
  }

  oninput();
  const fields = h("div.fields", {}, field("How many", count), label && field("Class", label), field("Seed", seed));
  return card("Draw samples", h("form.stack", { onsubmit, oninput }, fields, row(submit)), outlet, command);
}
