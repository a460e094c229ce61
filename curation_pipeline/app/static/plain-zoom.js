/** @file Pictures at full size with no score and no name, which could sway a rater: the zoom of Label and Review. */
import { FullScreenDialog, stepControls } from "./full-screen.js";
import { fullSizeAddress, PictureCache } from "./picture-cache.js";
import { PicturePane, Zoom, ZOOM_KEYS, zoomActions, zoomButtons } from "./zoom.js";

const zoom = new Zoom();
const pane = new PicturePane(zoom, step);
const cache = new PictureCache();
const place = el("span", { class: "place", role: "status" });
const caption = el("span", { class: "quiet" });
const steps = stepControls(step, place);
const dialog = new FullScreenDialog({
  id: "zoom",
  label: "The picture at full size",
  actions: () => ({ ...zoomActions(pane), ArrowLeft: () => step(-1), ArrowRight: () => step(1) }),
  keys: { "← →": "The other pictures, with the zoom kept", ...ZOOM_KEYS, Esc: "Close" },
});

let pictures = [];
let wanted = null; // the one of them that is on screen, or is loading

/** Shows the image at `index` among these ids. The arrow keys step through the others. */
export function openZoom(imageIds, index) {
  const fullSize = imageIds.map((imageId) => ({ src: fullSizeAddress(imageId) }));
  openZoomOnPictures(fullSize, index);
}

/**
 * Does as `openZoom` for any pictures, such as an image and a mask over it.
 * @param {Array<{src: string, caption?: string}>} allPictures
 * @param {number} index
 */
export function openZoomOnPictures(allPictures, index) {
  pictures = allPictures;
  steps.hidden = pictures.length === 1;
  cache.keepOnly(pictures.map(({ src }) => src));
  zoom.reset();
  dialog.open();
  showPicture(index);
}

function step(by) {
  const index = pictures.indexOf(wanted) + by;
  if (index in pictures) showPicture(index);
}

async function showPicture(index) {
  const picture = pictures[index];
  wanted = picture;
  place.textContent = `${index + 1} of ${pictures.length}`;
  caption.textContent = picture.caption ?? "";
  pane.showLoading();
  const image = await cache.load(picture.src);
  if (picture !== wanted) return;
  pane.show(image);
  if (index + 1 in pictures) cache.load(pictures[index + 1].src);
}

dialog.fill([steps, zoomButtons(pane), caption], pane.element);
window.addEventListener("popstate", () => dialog.close());
