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

// Adds keyboard shortcuts. `currentActions()` returns a function for each key, or nothing while none apply.
// A key that is held down acts once, and typing in a field is left alone.
function onKeys(currentActions) {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const pressesButtonAgain = event.repeat && event.target.matches("button") && ["Enter", " "].includes(event.key);
    if (pressesButtonAgain) event.preventDefault();
    const isTyping = event.target.matches("input, select, textarea");
    const activatesFocusedControl = event.key === "Enter" && event.target.matches("button, a, summary");
    if (isTyping || activatesFocusedControl) return;

    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const action = currentActions()?.[key];
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action();
  });
}
