/**
 * @file Compare: several pictures side by side, such as the frames of a burst, with one zoom for all of them.
 *
 * One picture is *active*: the arrows choose it, and the keys mark it. Where there are too many to show at once, the
 * others follow as the arrows reach them, and one can be *held* in the first pane to compare the rest with.
 */
import { Filmstrip } from "./filmstrip.js";
import { FullScreenDialog, stepControls } from "./full-screen.js";
import { HELP_ON_MARKS, MarkControls, marksBadge } from "./mark-controls.js";
import { keepOnly, onMarked } from "./marks.js";
import { fullSizeAddress, PictureCache } from "./picture-cache.js";
import { onReconnect } from "./server.js";
import { withCommas } from "./text.js";
import { PicturePane, Zoom, ZOOM_KEYS, zoomActions, zoomButtons } from "./zoom.js";

const MAX_SHOWN_TOGETHER = 6;
const PANES_FOR_MORE = 4;
const PANES_ON_A_PHONE = 2;
const MAX_PHONE_SIZE = { width: 800, height: 500 }; // in pixels; one of the two is enough

const zoom = new Zoom();
const cache = new PictureCache();
const marks = new MarkControls();
const filmstrip = new Filmstrip(activate);
const slots = Array.from({ length: MAX_SHOWN_TOGETHER }, makeSlot);
const stageElement = el("div", { class: "panes" }, slots.map(({ element }) => element));
const placeLabel = el("span", { class: "place", role: "status" });
const keepButton = button("Keep only this", "k", keepActive, { class: "main" });
const holdButton = button("Hold", "h", toggleHold, { title: "Keep this picture on screen while the others pass by" });
const dialog = new FullScreenDialog({
  id: "compare",
  label: "Pictures side by side",
  actions: keyActions,
  keys: {
    "← →": "Choose the picture to mark",
    k: "Keep only this one: pick it, and reject all the others",
    ...HELP_ON_MARKS,
    h: "Hold this one on screen while the others pass by",
    ...ZOOM_KEYS,
    "Esc g": "Close",
  },
  onClose: () => whenClosed?.(active),
});

let files = [];
let active = null;
let held = null;
let firstPassing = 0; // among the files that are not held, the first that is on screen
let whenClosed = null;

/**
 * Shows files side by side. Identical files are one picture, and are shown once.
 * @param {object[]} allFiles As the route `images` gives them.
 * @param {object} [options]
 * @param {string} [options.activeId] The image to begin with, if not the first.
 * @param {(active: object) => void} [options.onClose] Is called with the active file when the user has closed it.
 */
export function openCompare(allFiles, { activeId, onClose } = {}) {
  if (allFiles.length === 0) return;
  files = [...Map.groupBy(allFiles, ({ id }) => id).values()].map(([first]) => first);
  held = null;
  firstPassing = 0;
  whenClosed = onClose;
  keepButton.title = `Pick this picture, and reject the other ${withCommas(files.length - 1)}`;
  zoom.reset();
  dialog.open();
  activate(files.find(({ id }) => id === activeId) ?? files[0]);
}

export function closeCompare() {
  dialog.close();
}

function keyActions() {
  const columns = Number(stageElement.style.getPropertyValue("--columns"));
  return {
    ...marks.actions(),
    ...zoomActions(activeSlot().pane),
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    ArrowUp: () => step(-columns),
    ArrowDown: () => step(columns),
    Home: () => activate(files[0]),
    End: () => activate(files.at(-1)),
    k: keepActive,
    h: toggleHold,
    g: () => dialog.dismiss(),
  };
}

/** Makes a place for one picture and its caption. A click on one that is not active makes it so, and does not zoom. */
function makeSlot() {
  const slot = { file: null, pane: new PicturePane(zoom, step), caption: el("figcaption") };
  function activateOnPress() {
    slot.pane.zoomsOnClick = slot.file === active;
    activate(slot.file);
  }
  slot.element = el("figure", { onpointerdown: activateOnPress }, slot.pane.element, slot.caption);
  return slot;
}

function activeSlot() {
  return slots.find(({ file }) => file === active);
}

function paneCount() {
  const isPhone = innerWidth <= MAX_PHONE_SIZE.width || innerHeight <= MAX_PHONE_SIZE.height;
  if (isPhone) return Math.min(files.length, PANES_ON_A_PHONE);
  return files.length <= MAX_SHOWN_TOGETHER ? files.length : PANES_FOR_MORE;
}

/** Returns the files that pass through the panes: all but the one that is held. */
function passingFiles() {
  return files.filter((file) => file !== held);
}

function step(by) {
  const inOrder = held ? [held, ...passingFiles()] : files;
  const file = inOrder[inOrder.indexOf(active) + by];
  if (file) activate(file);
}

/** Holds the active picture in place of any other, or lets it go if it is held. */
function toggleHold() {
  if (paneCount() === files.length) return;
  const nextInLine = files[files.indexOf(active) + 1];
  held = held === active ? null : active;
  activate(held && nextInLine ? nextInLine : active);
}

function keepActive() {
  const others = files.filter((file) => file !== active).map(({ id }) => id);
  marks.ifOnScreen(() => keepOnly(active.id, others));
}

/** Makes a file the active one, and moves the others along as little as is needed to bring it on screen. */
function activate(file) {
  active = file;
  if (paneCount() === files.length) held = null;
  const passing = passingFiles();
  const freePanes = paneCount() - (held ? 1 : 0);
  const position = passing.indexOf(active);
  if (position >= 0) firstPassing = Math.max(Math.min(firstPassing, position), position - freePanes + 1);
  firstPassing = Math.min(firstPassing, passing.length - freePanes);

  const shown = [held, ...passing.slice(firstPassing, firstPassing + freePanes)].filter(Boolean);
  const nextToShow = [passing[firstPassing + freePanes], passing[firstPassing - 1]].filter(Boolean);
  const sources = [...shown, ...nextToShow].map(({ id }) => fullSizeAddress(id));
  cache.keepOnly(sources);
  for (const src of sources) cache.load(src);
  for (const [index, slot] of slots.entries()) fillSlot(slot, shown[index] ?? null);
  filmstrip.element.hidden = shown.length === files.length;
  filmstrip.show(files, [active.id, ...shown.map(({ id }) => id)]);
  holdButton.hidden = shown.length === files.length;
  draw();
}

async function fillSlot(slot, file) {
  if (slot.file === file && slot.pane.hasPicture) return;
  slot.file = file;
  slot.element.hidden = !file;
  slot.pane.showLoading();
  if (!file) return;
  const image = await cache.load(fullSizeAddress(file.id));
  if (slot.file !== file) return;
  slot.pane.show(image);
  draw();
}

/** Draws the captions and the controls, and lays the panes out. */
function draw() {
  for (const { file, element, caption } of slots.filter((slot) => slot.file)) {
    const { path, score } = file.values;
    element.setAttribute("aria-current", file === active);
    fill(
      caption,
      file === held && el("b", {}, "Held"),
      marksBadge(file.id),
      el("span", { class: "path", title: path }, path),
      score != null && el("span", {}, `score ${score.toFixed(2)}`),
    );
  }
  placeLabel.textContent = `${withCommas(files.indexOf(active) + 1)} of ${withCommas(files.length)}`;
  holdButton.setAttribute("aria-pressed", active === held);
  keepButton.hidden = files.length === 1;
  marks.setFile(activeSlot().pane.hasPicture ? active : null);
  layOutPanes();
}

/** Chooses the number of columns in which pictures of the first one's shape come out largest. */
function layOutPanes() {
  const image = stageElement.querySelector("img");
  if (!image) return;
  let best = { columns: 1, width: 0 };
  for (let columns = 1; columns <= paneCount(); columns += 1) {
    const paneHeight = stageElement.clientHeight / Math.ceil(paneCount() / columns);
    const width = Math.min(stageElement.clientWidth / columns, (paneHeight * image.naturalWidth) / image.naturalHeight);
    if (width > best.width) best = { columns, width };
  }
  stageElement.style.setProperty("--columns", best.columns);
}

const controls = [stepControls(step, placeLabel), marks.element, keepButton, holdButton, zoomButtons(slots[0].pane)];
dialog.fill(controls, stageElement, filmstrip.element);

onMarked(() => dialog.isOpen && draw());
onReconnect(() => dialog.isOpen && activate(active));
window.addEventListener("resize", () => dialog.isOpen && activate(active));
