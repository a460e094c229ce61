"use strict";
// Building blocks that the report and the app share.
// The user's own text only ever enters a page as a text node or an attribute, so it can never run as code.

// Returns a new element. An attribute named like "onclick" is a listener, and one that is null is left out.
function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

// Replaces a node's children, and returns it. Lists are flattened, and null, false and "" are skipped,
// so that a child can be written as `condition && element`.
function fill(node, ...children) {
  const isShown = (child) => child != null && child !== false && child !== "";
  node.replaceChildren(...children.flat(Infinity).filter(isShown));
  return node;
}

// Whether a click is the second half of a double click. That must not count, since it would land on the next card.
function isRepeatedClick(event) {
  return event.detail > 1;
}

// Returns a button that calls `action`. `key` is the shortcut to show on it, if it has one.
function button(text, key, action, attributes = {}) {
  const onclick = (event) => {
    if (!isRepeatedClick(event)) action();
  };
  return el("button", { type: "button", onclick, ...attributes }, text, key && [" ", el("kbd", {}, key)]);
}

// Returns a list of an object's names and values, without the empty ones.
function facts(values) {
  const filled = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return el("dl", {}, filled.map(([name, value]) => [el("dt", {}, name), el("dd", {}, String(value))]));
}

// Returns a grid that shows the figures as large as possible: up to three in one row, and more in rows of up to five.
// The style sheet reads the numbers of columns and rows, for a wide screen and for a narrow one.
function stage(figures) {
  const count = figures.length;
  const columns = count <= 3 ? count : Math.min(Math.ceil(count / 2), 5);
  const narrowColumns = count <= 2 ? 1 : 2;
  const grid = el("div", { class: "stage" }, figures);
  grid.style.setProperty("--across", columns);
  grid.style.setProperty("--down", Math.ceil(count / columns));
  grid.style.setProperty("--across-narrow", narrowColumns);
  grid.style.setProperty("--down-narrow", Math.ceil(count / narrowColumns));
  return grid;
}

// Whether over half of the node is in view, or it fills over half of the window.
function isOnScreen(node) {
  const box = node?.getBoundingClientRect();
  if (!box?.height) return false;
  const visibleHeight = Math.min(box.bottom, innerHeight) - Math.max(box.top, 0);
  return visibleHeight > Math.min(box.height, innerHeight) / 2;
}

const REPEATING_KEY = /^(Arrow|Page)/;
const QUICK_FIND_KEYS = ["/", "'"]; // Firefox opens a search bar on these, which then takes all keys
const keyHandlers = [];
const keyDescriptions = [];

// Adds keyboard shortcuts. `currentActions()` returns a function for each key, or nothing while none apply.
// A key is named like "p", "3", "?", "Enter", "Shift+ArrowLeft", "Shift+l" or "Ctrl+z", where Ctrl is also Cmd.
// One press does one action, which gets the event. Only arrows and page keys repeat when held.
// Typing in a field is left alone, and Esc leaves any control.
function onKeys(currentActions) {
  keyHandlers.push(currentActions);
}

// Tells the app's help what keys do while the element with the id `context` is in view, such as a tab or a dialog.
// `texts` is like { "1 to 5": "Give stars" }, or is a function that returns that for the present moment.
function describeKeys(context, texts) {
  keyDescriptions.push({ context, texts });
}

// Returns the names that a key press may go by, the likeliest first. The top row gives digits without Shift, also on
// AZERTY, and a key of a non-Latin layout goes by the letter that it has on a US keyboard.
function keyNames({ key, code, shiftKey, ctrlKey, metaKey, altKey }) {
  const control = (ctrlKey || metaKey) && !altKey ? "Ctrl+" : "";
  const shift = shiftKey ? "Shift+" : "";
  if (/^[a-z]$/i.test(key)) return [control + shift + key.toLowerCase()];
  const isAscii = /^[ -~]+$/.test(key) && key !== "Dead" && key !== "Process";
  if (!isAscii && code.startsWith("Key")) return [control + shift + code.at(-1).toLowerCase()];
  if (!isAscii && code === "Slash") return [control + (shiftKey ? "?" : "/")];
  if (code.startsWith("Digit") && !shiftKey) return [control + code.at(-1), control + key];
  const isCharacter = key.length === 1 && key !== " ";
  return [isCharacter ? control + key : control + shift + key];
}

// Whether the control that has the focus needs this key press itself.
function isForFocusedControl({ target, key }) {
  if (target.closest("dialog:not([open])")) return false; // the focus leaves a closed dialog only a moment later
  if (target.matches("button, summary, [type=checkbox], [type=radio]")) return key === "Enter" || key === " ";
  if (target.matches("a")) return key === "Enter";
  if (target.matches("[type=range]")) return REPEATING_KEY.test(key);
  return target.matches("input, select, textarea");
}

document.addEventListener("keydown", (event) => {
  const isBrowsersShortcut = event.altKey && !event.getModifierState("AltGraph");
  if (event.defaultPrevented || event.isComposing || !event.key || isBrowsersShortcut) return;
  if (isForFocusedControl(event)) {
    if (event.repeat && event.target.matches("button")) event.preventDefault();
    if (event.key === "Escape") {
      event.preventDefault();
      event.target.blur();
    }
    return;
  }
  const actions = Object.assign({}, ...keyHandlers.map((currentActions) => currentActions()));
  const action = keyNames(event).map((name) => actions[name]).find(Boolean);
  const opensQuickFind = QUICK_FIND_KEYS.includes(event.key) && !event.ctrlKey && !event.metaKey;
  if (action || opensQuickFind) event.preventDefault();
  if (action && (!event.repeat || REPEATING_KEY.test(event.key))) action(event);
});
