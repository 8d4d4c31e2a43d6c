// A hole is painted into a picture, and the version fills it. The service takes transparent pixels for the hole.
import { curl } from "../api/curl.js";
import { reference, send } from "../api/requests.js";
import { fill, h, reveal } from "../ui/dom.js";
import { dropZone, save, stem } from "../ui/files.js";
import { problem, warnings } from "../ui/messages.js";
import { button, card, quiet, row } from "../ui/widgets.js";
import { attempt, settle } from "../ui/work.js";
import { paintOn } from "./pad.js";

const [BRUSH_SHARE, LONGEST_SIDE] = [0.15, 1024];

/** The version's example, whose own hole is transparent. Its pixels are in the training data's units. */
function examplePicture({ example, signature: { image } }) {
  const [[height, width, channels], [black, white]] = [image.shape, image.pixel_range];
  const [values, picture] = [example?.flat(2) ?? [], new ImageData(width, height)];
  picture.data.forEach((_, at) => {
    const value = values[Math.floor(at / 4) * channels + ((at % 4) % channels)];
    if (value != null) picture.data[at] = at % 4 === 3 ? 255 : (255 * (value - black)) / (white - black);
  });
  return createImageBitmap(picture);
}

export function inpaintingCards(version) {
  const canvas = h("canvas.holed", { role: "img", "aria-label": "The picture, to paint a hole into" });
  const pen = canvas.getContext("2d");
  const [outlet, command, trouble] = [h("div.stack", { "aria-live": "polite" }), curl(), h("div.stack")];
  let [picture, name] = [null, version.model];

  async function filled() {
    const file = new File([await new Promise(take => canvas.toBlob(take))], `${name}-holed.png`);
    const form = { file, model: reference(version), reconstruct: true };
    const request = { path: "project", form, accept: "image/png", saveAs: `${name}-filled.png`, trying: true };
    command.show(request);
    const reply = await send(request);
    const answer = await reply.blob();
    const src = URL.createObjectURL(answer);
    return [
      h("img.filled", { src, alt: "The picture with its hole filled", onload: () => URL.revokeObjectURL(src) }),
      warnings(JSON.parse(reply.headers.get("Modelkiln-Warnings"))),
      row(
        button("Save as PNG", () => save(answer, request.saveAs)),
        button("Save it with the hole", () => save(file, file.name)),
      ),
    ];
  }

  function clear() {
    const shrink = Math.min(1, LONGEST_SIDE / Math.max(picture.width, picture.height));
    // A new size also resets the pen.
    [canvas.width, canvas.height] = [picture.width, picture.height].map(side => Math.ceil(side * shrink));
    pen.drawImage(picture, 0, 0, canvas.width, canvas.height);
    pen.globalCompositeOperation = "destination-out";
    pen.lineWidth = Math.max(2, BRUSH_SHARE * Math.min(canvas.width, canvas.height));
    command.show(null);
    settle(outlet, quiet("Paint over a part of the picture."));
  }

  async function cutMiddle() {
    const { width, height } = canvas;
    pen.fillRect(...[width, height, width, height].map(side => Math.round(side / 3)));
    await attempt(outlet, filled);
    reveal(outlet);
  }

  async function load(file) {
    const bitmap = await createImageBitmap(file).catch(() => null);
    fill(trouble, !bitmap && problem({ detail: `The browser cannot show ${file.name}. Choose a PNG or a JPEG.` }));
    if (!bitmap) return;
    [picture, name] = [bitmap, stem(file.name)];
    clear();
    reveal(canvas);
  }

  examplePicture(version).then(example => {
    picture ??= example;
    clear();
  });
  paintOn(canvas, pen, () => attempt(outlet, filled));
  return h(
    "div.trying",
    {},
    card("Paint a hole", canvas, row(button("Cut out the middle", cutMiddle), button("Start again", clear))),
    card("Filled", outlet, command),
    card(null, dropZone("Drop a picture", "Until then, you paint on the mean of the training pictures", load), trouble),
  );
}
