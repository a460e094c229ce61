/** @file What the keys, the pointer and the bar of buttons do in the grid. The keys are Lightroom's. */
import { readView } from "./address.js";
import { byId, drawIfChanged, isDialogOpen } from "./dom.js";
import { drawGrid, focusGrid, grid, onGridDrawn } from "./grid.js";
import { indicesBetween } from "./grid-cursor.js";
import { compare, showLarge, showSimilar, versionsAtCursor } from "./grid-views.js";
import { HELP_ON_MARKS, MarkControls } from "./mark-controls.js";
import { markByKey } from "./marks.js";
import { announce } from "./status.js";
import { counted, withCommas } from "./text.js";

const KEYS_FOR_ALL_VERSIONS = ["x", "u"]; // the other marks go to the top of a closed stack

const { cursor, rows } = grid;
let lastMark = Promise.resolve();
let lastPointerType = "mouse";

function isReady() {
  return !grid.isBusy && grid.order?.count > 0;
}

/** Shows the cursor's tile after a change. */
function showCursor() {
  rows.reveal(cursor.index);
  focusGrid();
  drawGrid();
}

/** Returns, for each key that moves the cursor, the tile that it leads to. Without a cursor, most begin in view. */
function destinations() {
  const { columns, count } = rows;
  const from = cursor.index;
  function rowsDown(rowCount) {
    const row = Math.max(Math.floor(from / columns) + rowCount, 0);
    return Math.min(row, Math.floor((count - 1) / columns)) * columns + (from % columns);
  }
  const steps = {
    ArrowLeft: from - 1,
    ArrowRight: from + 1,
    ArrowUp: rowsDown(-1),
    ArrowDown: rowsDown(1),
    PageUp: rowsDown(-rows.rowsInView),
    PageDown: rowsDown(rows.rowsInView),
  };
  const tileOf = (step) => (from == null ? rows.firstInView : Math.max(Math.min(step, count - 1), 0));
  const tiles = Object.entries(steps).map(([key, step]) => [key, tileOf(step)]);
  return { ...Object.fromEntries(tiles), Home: 0, End: count - 1 };
}

function moveActions() {
  const actions = {};
  for (const [key, index] of Object.entries(destinations())) {
    actions[key] = () => {
      cursor.moveTo(index);
      showCursor();
    };
    actions[`Shift+${key}`] = () => {
      cursor.extendTo(index);
      showCursor();
    };
  }
  return actions;
}

/** Makes an action on the cursor's picture. If there is no cursor, it is first put on the first tile in view. */
function atCursor(action) {
  return () => {
    if (!isReady()) return;
    if (cursor.index == null) cursor.moveTo(rows.firstInView);
    showCursor();
    action();
  };
}

/** Chooses these tiles, and leaves the cursor and the view where they are. */
function chooseWithCursor(indices) {
  cursor.choose(cursor.index ?? rows.firstInView, indices);
  drawGrid();
}

/** Whether a mark would go to what the user expects: to several chosen tiles, or to one picture that is in view. */
function canMark() {
  if (!isReady() || cursor.index == null) return false;
  return cursor.chosen.size > 1 || (rows.isInView(cursor.index) && Boolean(grid.order.fileAt(cursor.index)));
}

/** Gives the chosen tiles the stars or the flag that a key stands for, or else shows the cursor and says why not. */
function markChosen(key) {
  if (!canMark()) {
    const reason = isReady() && cursor.index == null ? "no picture had the cursor" : "the picture was not on screen";
    atCursor(() => null)();
    announce(`Nothing was marked, since ${reason}.`);
    return;
  }
  const takesAllVersions = KEYS_FOR_ALL_VERSIONS.includes(key);
  const what = describeChosen(takesAllVersions);
  const idsOfTiles = grid.order.imageIdsAt(cursor.inOrder());
  async function markImages() {
    const imageIds = [...new Set((await idsOfTiles).flatMap((ids) => (takesAllVersions ? ids : ids[0])))];
    markByKey(key, imageIds, what);
  }
  // The ids may have to be fetched, and a later mark must not overtake this one.
  lastMark = lastMark.then(markImages).catch((error) => announce(`Nothing was marked. ${error.message}`));
}

/** Names what a mark goes to, for the status. */
function describeChosen(takesAllVersions) {
  if (cursor.chosen.size > 1) return counted(cursor.chosen.size, "picture");
  const { values, members } = grid.order.fileAt(cursor.index);
  return members && takesAllVersions ? `all ${members.length} versions of ${values.path}` : values.path;
}

/** Opens the cursor's stack, or closes it, and chooses only its top. */
function toggleStack() {
  const { order } = grid;
  const { position, stack } = order.locate(cursor.index);
  if (stack) order.closeStack(position);
  else order.openStack(position);
  rows.layOut(order.count);
  cursor.moveTo(order.indexOf(position));
  showCursor();
}

function showSimilarToCursor() {
  const file = grid.order.fileAt(cursor.index);
  if (file) showSimilar(file.id);
}

/** The large view's buttons for marks, made to act on the chosen tiles. */
class GridMarkControls extends MarkControls {
  mark(key) {
    markChosen(key);
  }
}
const markControls = new GridMarkControls();

function keyActions() {
  if (readView().tab !== "browse" || isDialogOpen()) return null;
  if (!isReady()) return markControls.actions();
  return {
    ...moveActions(),
    ...markControls.actions(),
    "Ctrl+a": () => chooseWithCursor(indicesBetween(0, rows.count - 1)),
    ...(cursor.chosen.size > 1 && { Escape: () => chooseWithCursor([]), "Ctrl+d": () => chooseWithCursor([]) }),
    Enter: atCursor(showLarge),
    e: atCursor(showLarge),
    z: atCursor(showLarge),
    c: atCursor(compare),
    s: atCursor(toggleStack),
    m: atCursor(showSimilarToCursor),
  };
}

/** Returns the index of the tile that an event happened on, or null if there is none or the grid is busy. */
function tileOf({ target }) {
  const tile = target.closest(".tile");
  return tile && isReady() ? Number(tile.dataset.index) : null;
}

function click(event) {
  const index = tileOf(event);
  if (index == null) return;
  const isSecondTap = lastPointerType === "touch" && index === cursor.index && cursor.chosen.size === 1;
  if (event.target.closest(".stack-badge")) {
    if (isRepeatedClick(event)) return;
    cursor.moveTo(index);
    toggleStack();
  } else if (event.shiftKey) {
    cursor.extendTo(index);
  } else if (event.ctrlKey || event.metaKey || event.target.closest(".tick")) {
    cursor.toggle(index);
  } else if (isSecondTap || event.detail === 2) {
    atCursor(showLarge)();
  } else {
    cursor.moveTo(index);
  }
  drawGrid();
}

const stackButton = button("Stack", "s", atCursor(toggleStack), { id: "toggle-stack", title: "Open or close a stack" });
const compareButton = button("Compare", "c", atCursor(compare), { id: "compare-chosen" });
const targetLine = el("span", { id: "target", class: "quiet" });

function drawBar() {
  const file = isReady() && cursor.index != null ? grid.order.fileAt(cursor.index) : null;
  const isStack = Boolean(file && versionsAtCursor());
  markControls.setFile(cursor.chosen.size === 1 ? file : null);
  stackButton.disabled = !isStack;
  compareButton.disabled = !isStack && cursor.chosen.size < 2;
  const text = describeTarget(file);
  drawIfChanged(targetLine, text, () => text);
}

/** Returns what the next mark will go to. `file` is the cursor's. */
function describeTarget(file) {
  if (!isReady()) return "";
  if (cursor.index == null) return "Choose a picture, by a click or the arrow keys.";
  if (cursor.chosen.size > 1) return `${withCommas(cursor.chosen.size)} chosen. Reject takes all of a closed stack.`;
  if (file?.members) return `Stars and Pick go to the top version, Reject to all ${file.members.length}.`;
  return `${withCommas(cursor.index + 1)} of ${withCommas(rows.count)}`;
}

fill(
  byId("grid-bar"),
  markControls.element,
  button("Unflag", "u", () => markChosen("u"), { id: "unflag" }),
  button("No stars", "0", () => markChosen("0"), { id: "clear-stars" }),
  button("Large", "e", atCursor(showLarge), { id: "show-large", title: "Open the large view" }),
  compareButton,
  stackButton,
  targetLine,
);
byId("grid").addEventListener("pointerdown", ({ pointerType }) => (lastPointerType = pointerType));
byId("grid").addEventListener("click", click);
onGridDrawn(drawBar);
onKeys(keyActions);
describeKeys("browse", {
  "← → ↑ ↓": "Move the cursor. Home, End, PageUp and PageDown go further",
  "Shift+→": "Choose several, with any of those keys. So do Shift+click and Ctrl+click",
  "Ctrl+a Esc": "Choose all, or only the cursor's picture",
  ...HELP_ON_MARKS,
  "Enter e": "The large view",
  c: "Compare the chosen pictures, or the versions in a stack",
  s: "Open or close a stack. While it is closed, x and u go to all its versions",
  m: "More like this",
});
