// The histogram of scores, the pictures on each side of a cut, and the export.
import { $, app, ask, counted, latestOnly, svg } from "./state.js";
import { tile } from "./tiles.js";
import { openViewer } from "./viewer.js";

const askCut = latestOnly();
const name = el("input", { id: "export-name", value: "kept", size: 14, "aria-label": "Name of the export" });
const format = el("select", { "aria-label": "Format" }, Object.entries({ folder: "a folder of images", csv: "a CSV list", parquet: "Parquet", webdataset: "a WebDataset tar" })
  .map(([value, text]) => el("option", { value }, text)));
const keepMetadata = el("input", { id: "keep-metadata", type: "checkbox" });
const receipt = el("p", { id: "exported", role: "status" });
let chosen = null;

export async function showCut(query, search) {
  const sides = await askCut("cut", { ...query, cut: chosen?.aspect === app.aspect ? chosen.cut : null }).catch(report);
  if (!sides) return;
  const move = (cut) => { chosen = { aspect: app.aspect, cut }; showCut(query, search); };
  const exporting = (text, count, part, attributes) => button(text, null, () => send({ ...query, ...part, count }), { disabled: count ? null : "", ...attributes });
  const all = sides.unscored + sides.bins.reduce((sum, count) => sum + count, 0);
  const side = (title, { count, nearest }) => el("div", {}, el("h3", {}, `${counted(count, "file")} ${title}`), el("span", { class: "quiet" }, "The nearest to the cut:"),
    el("div", { class: "grid" }, nearest.map((own, place) => tile(own, () => openViewer(nearest.map(({ id }) => id), place, search)))));
  const typed = el("input", { id: "cut-value", type: "number", step: "any", value: sides.cut, onchange: () => typed.value && move(Number(typed.value)) });
  const hadFocus = document.activeElement.id;
  fill($("cut"), sides.bins.length > 0 && [
    histogram(sides, move),
    el("div", { class: "ends quiet" }, el("span", {}, sides.low.toFixed(2)), el("span", {}, sides.high.toFixed(2))),
    el("div", { class: "row" }, el("label", {}, "Cut at ", typed), el("span", { class: "quiet" }, "or click on the histogram.",
      sides.unscored > 0 && ` ${counted(sides.unscored, "file")} with no score fall on neither side.`)),
    el("p", { class: "quiet" }, "An image that you have labelled is cut by your label, whatever its score.",
      sides.within_prompts && " Your votes compare images of one prompt, so the cut is by how far an image is ahead of its prompt's middle one."),
    el("div", { class: "sides" }, side("below", sides.below), side("at or above", sides.above)),
  ], el("div", { class: "row" }, "Export as", format, "named", name, sides.bins.length > 0 && [
    exporting(`The ${sides.above.count.toLocaleString("en")} at or above`, sides.above.count, { cut: sides.cut, side: "above" }, { id: "export-above", class: "main" }),
    exporting(`The ${sides.below.count.toLocaleString("en")} below`, sides.below.count, { cut: sides.cut, side: "below" }),
  ], exporting(`All ${all.toLocaleString("en")} in the grid`, all, {}, { id: "export-all" })),
  el("label", { class: "quiet" }, keepMetadata, " Leave GPS positions and serial numbers in the files"), receipt);
  if (hadFocus) $(hadFocus)?.focus({ preventScroll: true });
}

function histogram({ bins, low, high, cut }, move) {
  const tallest = Math.max(...bins), place = (cut - low) / (high - low) * bins.length;
  const bars = bins.map((count, bin) => {
    const height = count && Math.max(count / tallest, 0.02);
    return svg("rect", { x: bin + 0.05, width: 0.9, y: 1 - height, height, class: bin + 0.5 >= place ? "above" : "" });
  });
  const node = svg("svg", { id: "histogram", viewBox: `0 0 ${bins.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": "Histogram of the scores" },
    bars, svg("line", { x1: place, x2: place, y1: 0, y2: 1 }));
  const digits = Math.max(2 - Math.floor(Math.log10(high - low)), 0);
  const follow = ({ clientX }) => {
    const box = node.getBoundingClientRect();
    if (box.width) move(Number((low + (high - low) * (clientX - box.left) / box.width).toFixed(digits)));
  };
  node.addEventListener("click", follow);
  node.addEventListener("mousemove", (event) => event.buttons && follow(event));
  return node;
}

async function send(selection) {
  fill(receipt, "Exporting…");
  await ask("export", { ...selection, to: name.value, format: format.value, keep_metadata: keepMetadata.checked })
    .then(({ count, path }) => fill(receipt, `Wrote ${counted(count, "file")} to ${path}`), report);
}

function report(error) {
  fill(receipt, el("span", { class: "problem" }, error.message));
}
