/**
 * @file The large view: one picture of a gallery at full size, to be rated, picked or rejected.
 *
 * A *stack* holds the versions of one picture, such as the frames of a burst. A gallery lists only one of them, and the
 * others are reached from it.
 */
import { closeCompare, openCompare } from "./compare.js";
import { Filmstrip } from "./filmstrip.js";
import { FullScreenDialog, stepControls } from "./full-screen.js";
import { clearDetails, detailsPanel, showDetails } from "./image-details.js";
import { HELP_ON_MARKS, MarkControls } from "./mark-controls.js";
import { markByKey } from "./marks.js";
import { fullSizeAddress, PictureCache } from "./picture-cache.js";
import { onReconnect } from "./server.js";
import { onState } from "./state.js";
import { withCommas } from "./text.js";
import { PicturePane, Zoom, ZOOM_KEYS, zoomActions, zoomButtons } from "./zoom.js";

/**
 * The files that the large view steps through. Their order must hold while it is open.
 * A file is as the route `images` gives it: `{id, values}`, and for a stack its `members`, the best first.
 * @typedef {object} Gallery
 * @property {number} count
 * @property {(index: number) => Promise<?object>} fileAt
 * @property {(index: number, file: object) => void} [onShow] The file may be another version of the one at `index`.
 * @property {(index: number) => void} [onClose] Is called when the user has closed the large view.
 * @property {(imageId: string) => void} [showSimilar]
 */

const NEIGHBOURS_TO_LOAD = [1, -1, 2]; // in steps, the way in which the user last went

const zoom = new Zoom();
const pane = new PicturePane(zoom, step);
const cache = new PictureCache();
const marks = new MarkControls();
const filmstrip = new Filmstrip((file) => goTo(place.index, file.id));
const placeLabel = el("span", { class: "place", role: "status" });
const title = el("h3");
const stackHeading = el("span");
const stackPanel = el("div", { class: "stack", hidden: "" });
const similarButton = button("More like this", "m", showSimilar, { id: "similar" });
const dialog = new FullScreenDialog({
  id: "viewer",
  label: "The large view",
  actions: keyActions,
  keys: {
    "← →": "The previous or next picture, with the zoom kept",
    "Home End": "The first or last picture",
    ...HELP_ON_MARKS,
    "↑ ↓": "The other versions of this picture. Each has its own marks",
    "Shift+x": "Reject all its versions",
    c: "Compare its versions, or else it and the next picture",
    ...ZOOM_KEYS,
    m: "More like this",
    "Esc g": "Back to the grid",
  },
  onClose: () => gallery.onClose?.(place.index),
});

/** @type {?Gallery} */
let gallery = null;
let place = { index: 0 }; // where the user has gone; a new object for each move, which marks older loads as outdated
let direction = 1;
let shownFile = null; // null while a picture is loading
let loadedAhead = []; // the addresses of the last picture shown, and of its neighbours
let detailsVersion = null; // of the scores, the answers and the review decisions
let versions = []; // of the stack at this place, or none if the picture stands alone

/**
 * Opens the large view, or moves it if it is open.
 * @param {Gallery} newGallery
 * @param {number} index
 * @param {string} [imageId] Which version in the stack at `index` to show, if not the gallery's own.
 */
export function openViewer(newGallery, index, imageId) {
  gallery = newGallery;
  similarButton.hidden = !gallery.showSimilar;
  if (!dialog.isOpen) zoom.reset();
  dialog.open();
  showVersions([]);
  goTo(index, imageId);
}

/** Returns a gallery of the files in this list. */
export function galleryOf(files) {
  return { count: files.length, fileAt: async (index) => files[index] };
}

/** Closes the large view and compare, without a call of their `onClose`. */
export function closeViewer() {
  closeCompare();
  dialog.close();
}

function keyActions() {
  return {
    ...marks.actions(),
    ...zoomActions(pane),
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    ArrowUp: () => stepInStack(-1),
    ArrowDown: () => stepInStack(1),
    s: () => stepInStack(1),
    "Shift+x": rejectAllVersions,
    Home: () => goTo(0),
    End: () => goTo(gallery.count - 1),
    c: compareVersions,
    m: showSimilar,
    g: () => dialog.dismiss(),
  };
}

function step(by) {
  direction = by;
  if (isInGallery(place.index + by)) goTo(place.index + by);
}

function isInGallery(index) {
  return index >= 0 && index < gallery.count;
}

function stepInStack(by) {
  if (versions.length === 0) return;
  const position = versions.findIndex(({ id }) => id === (place.imageId ?? shownFile?.id));
  goTo(place.index, versions.at((position + by) % versions.length).id);
}

/** Shows the file at `index`, or the version of it with this id. Until it has loaded, nothing can be marked. */
async function goTo(index, imageId) {
  if (index !== place.index) showVersions([]);
  const target = { index, imageId };
  const isOutdated = () => place !== target || !dialog.isOpen;
  place = target;
  showLoading();
  try {
    const listed = await gallery.fileAt(index);
    if (isOutdated()) return;
    if (!listed) throw new Error("This picture is no longer in the grid.");
    const stack = versions.length > 0 ? versions : (listed.members ?? []);
    const file = stack.find(({ id }) => id === imageId) ?? listed;
    const src = fullSizeAddress(file.id);
    cache.keepOnly([src, ...loadedAhead]); // which stops loading those that a held arrow has passed
    const image = await cache.load(src);
    if (isOutdated()) return;
    showFile(file, image);
    showVersions(stack);
    loadNeighbours(target, file);
  } catch (error) {
    if (!isOutdated()) pane.showProblem(error.message);
  }
}

function showLoading() {
  shownFile = null;
  placeLabel.textContent = `${withCommas(place.index + 1)} of ${withCommas(gallery.count)}`;
  title.textContent = "";
  pane.showLoading();
  marks.setFile(null);
  clearDetails();
}

/** Puts a file on screen. `image` is null if its picture cannot be loaded. */
function showFile(file, image) {
  shownFile = file;
  title.textContent = file.values.path;
  pane.show(image);
  marks.setFile(image && file);
  showDetails(file.id);
  gallery.onShow?.(place.index, file);
}

/** Fetches the details of the picture on screen again, if the server's may have changed. */
function refreshDetails(state) {
  const version = JSON.stringify([state.version, state.answers_version, state.review_version]);
  if (version !== detailsVersion && dialog.isOpen && shownFile) showDetails(shownFile.id);
  detailsVersion = version;
}

function showVersions(files) {
  versions = files.length > 1 ? files : [];
  const position = versions.findIndex(({ id }) => id === shownFile?.id);
  stackPanel.hidden = versions.length === 0;
  stackHeading.textContent = position < 0 ? "" : `Version ${position + 1} of ${versions.length}`;
  filmstrip.show(versions, [shownFile?.id]);
}

/** Loads the pictures that the user may step to from `target`, where `file` is on screen, and forgets all others. */
async function loadNeighbours(target, file) {
  const indices = NEIGHBOURS_TO_LOAD.map((steps) => target.index + direction * steps).filter(isInGallery);
  const neighbours = await Promise.all(indices.map((index) => gallery.fileAt(index).catch(() => null)));
  if (place !== target) return;
  const position = versions.findIndex(({ id }) => id === file.id);
  const otherVersions = [versions[position + 1], versions[position - 1]];
  loadedAhead = [file, ...neighbours, ...otherVersions].filter(Boolean).map(({ id }) => fullSizeAddress(id));
  cache.keepOnly(loadedAhead);
  for (const src of loadedAhead) cache.load(src);
}

/** Compares the picture's versions, or if it has none, it and its neighbour. */
async function compareVersions() {
  if (!shownFile) return;
  const { index } = place;
  const activeId = shownFile.id;
  if (versions.length > 0) {
    openCompare(versions, { activeId, onClose: (file) => goTo(index, file.id) });
    return;
  }
  const pair = [shownFile, await gallery.fileAt(isInGallery(index + 1) ? index + 1 : Math.max(index - 1, 0))];
  openCompare(pair.filter(Boolean), { activeId });
}

function rejectAllVersions() {
  const stack = versions.length > 0 ? versions : [shownFile];
  marks.ifOnScreen(() => markByKey("x", [...new Set(stack.map(({ id }) => id))]));
}

function showSimilar() {
  if (!shownFile || !gallery.showSimilar) return;
  dialog.dismiss();
  gallery.showSimilar(shownFile.id);
}

fill(
  stackPanel,
  el("div", { class: "row" }, stackHeading, el("kbd", {}, "↑"), el("kbd", {}, "↓")),
  filmstrip.element,
  button("Compare", "c", compareVersions),
  " ",
  button("Reject all", "Shift+x", rejectAllVersions),
);
dialog.fill(
  [stepControls(step, placeLabel), marks.element, zoomButtons(pane)],
  pane.element,
  el("aside", {}, title, stackPanel, detailsPanel, similarButton),
);

onState(refreshDetails);
window.addEventListener("popstate", () => !gallery?.onShow && dialog.close()); // the address does not hold this one
onReconnect(() => dialog.isOpen && !pane.hasPicture && goTo(place.index, place.imageId));
