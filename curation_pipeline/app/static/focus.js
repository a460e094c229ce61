/**
 * @file Makes clicks and typing dependable all over the page.
 *
 * What is typed in a field counts at the next click, no reply of the server redraws a control while it is pressed, and
 * a control that was used with the pointer gives the keyboard back to the page.
 */

const CLICKABLE = "button, a, summary, figure";
const TEXT_FIELD = "textarea, input:not([type=checkbox], [type=radio], [type=range])";
const MAX_MILLISECONDS_PRESSED = 3000; // the release goes unnoticed if it happens outside the window

let press = null; // a promise of the end of the present press
let isUsingPointer = false;

/** Resolves as soon as no control is pressed. A click is lost if its control is replaced between down and up. */
export async function untilReleased() {
  await press;
}

function notePress({ target, button: mouseButton }) {
  isUsingPointer = true;
  if (mouseButton !== 0 || !target.closest(CLICKABLE)) return;
  press = new Promise((resolve) => {
    const resolveAfterClick = () => setTimeout(resolve, 20);
    document.addEventListener("pointerup", resolveAfterClick, { once: true, capture: true });
    document.addEventListener("pointercancel", resolveAfterClick, { once: true, capture: true });
    setTimeout(resolve, MAX_MILLISECONDS_PRESSED);
  });
}

/** Whether an event is on something clickable while a field is being typed in. */
function interruptsTyping({ target }) {
  return document.activeElement?.matches(TEXT_FIELD) && target.closest(CLICKABLE);
}

/** Keeps the focus in a field until the click. Its `change` could otherwise move or replace what is being pressed. */
function keepTypingUntilClick(event) {
  if (interruptsTyping(event)) event.preventDefault();
}

/** Leaves the field, which fires its `change` before the click has any effect. */
function finishTyping(event) {
  const isByPointer = event.detail > 0;
  if (isByPointer && interruptsTyping(event)) document.activeElement.blur();
}

/** Takes the focus from a control that was used with the pointer, so that it does not take the next key. */
function releaseFocus({ target }, selector) {
  const control = target.closest(selector);
  if (isUsingPointer && control === document.activeElement) control.blur();
}

document.addEventListener("pointerdown", notePress, true);
document.addEventListener("mousedown", keepTypingUntilClick, true);
document.addEventListener("click", finishTyping, true);
document.addEventListener("click", (event) => releaseFocus(event, "a, summary, button:not([tabindex])"));
document.addEventListener("change", (event) => releaseFocus(event, "select, [type=checkbox], [type=radio]"));
document.addEventListener("keydown", () => (isUsingPointer = false), true);
