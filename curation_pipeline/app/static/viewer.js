// One image at full size, with all that is known of it.
import { $, counted, latestOnly, ask, plain } from "./state.js";

const askImage = latestOnly();
let keys = null;

// `search` is given the changes to the grid's query, and is left out where no prediction may show.
export function openViewer(ids, place, search) {
  const id = ids[place], go = (by) => { if (place + by in ids) openViewer(ids, place + by, search); };
  const close = () => $("viewer").close();
  const similar = () => { close(); search({ like: id }); };
  const { canvas, zoomBy, toggle } = zoomable(`image/${id}/full`), about = el("div");
  keys = { ArrowLeft: () => go(-1), ArrowRight: () => go(1), "+": () => zoomBy(1.5), "=": () => zoomBy(1.5), "-": () => zoomBy(1 / 1.5), z: toggle, ...(search && { m: similar }) };
  fill($("viewer"), canvas, el("aside", {}, el("div", { class: "row" },
    button("Close", "Esc", close), ids.length > 1 && [button("←", null, () => go(-1), { "aria-label": "Previous" }), button("→", null, () => go(1), { "aria-label": "Next" })],
    el("button", { onclick: () => zoomBy(1.5), "aria-label": "Zoom in" }, "+"), el("button", { onclick: () => zoomBy(1 / 1.5), "aria-label": "Zoom out" }, "−"),
    search && button("More like this", "m", similar, { id: "similar" })), about));
  if (!$("viewer").open) $("viewer").showModal();
  if (search) describe(id, about);
}

async function describe(id, node) {
  const failed = (error) => { node.append(el("p", { class: "problem" }, error.message)); };
  const image = await askImage("image", { image: id }).catch(failed);
  if (!image) return;
  const takeBack = ({ aspect, way, id: answer }) => ask("undo", { aspect, way, id: answer }).then(() => describe(id, node), failed);
  fill(node,
    el("h3", {}, image.paths[0]), image.paths.length > 1 && el("p", { class: "quiet" }, `The same file: ${image.paths.slice(1).join(", ")}`),
    image.prompt && el("p", { class: "prompt" }, image.prompt),
    facts({ size: image.size.join(" × "), ...Object.fromEntries(Object.entries(image.values).map(([name, value]) => [name, plain(value)])) }),
    image.consensus.length > 0 && el("h3", {}, "Consensus, as of the last run"),
    image.consensus.map((own) => el("p", {}, `${own.aspect}: ${plain(own.consensus)} (95% interval ${plain(own.low)} to ${plain(own.high)}), from ${counted(own.n, "answer")}`)),
    Object.entries(image.heat_maps).map(([aspect, src]) => [el("h3", {}, `Heat map for ${aspect}, as the encoder sees it`), el("img", { src, alt: "" })]),
    image.answers.length > 0 && el("h3", {}, "Answers"),
    image.answers.map((own) => el("p", {}, `${own.aspect}: ${own.said} `, el("span", { class: "quiet" }, [own.rater, own.where].filter(Boolean).join(", ")), " ",
      own.id && button("Take back", null, () => takeBack(own)))),
    image.more_answers > 0 && el("p", { class: "quiet" }, `and ${image.more_answers.toLocaleString("en")} more`));
}

function zoomable(src) {
  const image = el("img", { src, alt: "", draggable: false }), canvas = el("div", { id: "canvas" }, image);
  const fitting = () => Math.min(canvas.offsetWidth / image.naturalWidth, canvas.offsetHeight / image.naturalHeight);
  let scale = 1, dragged = 0;

  // The point under the pointer, or else the centre, stays where it is.
  function zoomTo(wanted, at) {
    const frame = canvas.getBoundingClientRect(), before = image.getBoundingClientRect();
    const [x, y] = at ? [at.clientX, at.clientY] : [frame.x + frame.width / 2, frame.y + frame.height / 2];
    scale = Math.min(Math.max(wanted, Math.min(fitting(), 1)), Math.max(16, 4 * fitting()));
    image.style.width = `${Math.floor(image.naturalWidth * scale)}px`;
    canvas.classList.toggle("zoomed", scale > fitting());
    const after = image.getBoundingClientRect(), grown = after.width / before.width;
    canvas.scrollBy(after.x + (x - before.x) * grown - x, after.y + (y - before.y) * grown - y);
  }

  const toggle = (at) => zoomTo(scale > fitting() ? fitting() : Math.max(1, 2 * fitting()), at);
  image.addEventListener("load", () => zoomTo(fitting()));
  image.addEventListener("error", () => fill(canvas, el("p", { class: "problem" }, "This file has changed or cannot be read. Update the results.")));
  image.addEventListener("pointerdown", () => { dragged = 0; });
  image.addEventListener("mousemove", ({ buttons, movementX, movementY }) => {
    if (buttons) { dragged += Math.hypot(movementX, movementY); canvas.scrollBy(-movementX, -movementY); }
  });
  image.addEventListener("click", (event) => dragged < 5 && toggle(event));
  canvas.addEventListener("wheel", (event) => { event.preventDefault(); zoomTo(scale * Math.exp(-event.deltaY / 400), event); }, { passive: false });
  return { canvas, toggle: () => toggle(), zoomBy: (factor) => zoomTo(scale * factor) };
}

onKeys(() => $("viewer").open && keys);
