/**
 * @file Helpers for drawing the page.
 *
 * More are globals, from the files that the app shares with the report (evaluation/report/templates/parts.js):
 * `el(tag, attributes, ...children)` makes an element, `fill(node, ...children)` replaces a node's children, and
 * `button(text, keyHint, action, attributes)` makes a button. All three flatten lists of children, and skip those that
 * are false, null or empty, so `condition && child` shows a child only if the condition holds.
 * `onKeys(currentActions)` takes a function that returns the actions by key, or nothing while they do not apply, and
 * `describeKeys(elementId, textsByKey)` puts keys in the help while that element is shown.
 */

export const byId = (id) => document.getElementById(id);

/** Whether a dialog, such as the large view, covers the tabs. Their keys are then to do nothing. */
export function isDialogOpen() {
  return document.querySelector("dialog[open]") != null;
}

/**
 * Replaces a node's children, but only if what they show has changed, so that a list does not close under the pointer.
 * @param {Element} node
 * @param {*} contents All that the children depend on. It is compared as JSON.
 * @param {() => *} makeChildren
 */
export function drawIfChanged(node, contents, makeChildren) {
  const json = JSON.stringify(contents);
  if (node.drawnContents === json) return;
  node.drawnContents = json;
  fill(node, makeChildren());
}

/**
 * Gives a drop-down list its options and its selection. A choice that the user is still making is left alone.
 * @param {HTMLSelectElement} select
 * @param {string[]} values
 * @param {string} chosen
 * @param {(value: string) => string} [titleOf] The text to show for a value.
 */
export function setOptions(select, values, chosen, titleOf = (value) => value) {
  drawIfChanged(select, values, () => values.map((value) => el("option", { value }, titleOf(value))));
  const hasFocus = document.activeElement === select;
  const isBeingChosen = hasFocus && select.lastChosen === chosen && values.includes(select.value);
  if (isBeingChosen) return;
  select.lastChosen = chosen;
  select.value = chosen;
}

/** Makes an SVG element, as `el` makes an HTML one. */
export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, ...children);
}
