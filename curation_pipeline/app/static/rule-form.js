/** @file The controls that set the rule of the selection, such as "the best 30". Each is made once. */
import { changeView, readView } from "./address.js";
import { changeSelection, selectionRule } from "./selection-rule.js";

const MILLISECONDS_AFTER_TYPING = 400;
const WHOLE_NUMBER = /^[1-9]\d{0,8}$/;
const SHOWN = { "": "all pictures", selected: "the selected", rest: "the rest" };

const countInput = el("input", {
  id: "selection-count",
  inputmode: "numeric",
  autocomplete: "off",
  placeholder: "how many",
  "aria-label": "How many of the best pictures",
  "aria-describedby": "count-problem",
});
const countProblem = el("p", { id: "count-problem", class: "problem", role: "alert" });
const starOptions = [1, 2, 3, 4, 5].map((stars) => el("option", { value: stars }, `${stars} ★`));
const starsSelect = el("select", { id: "selection-stars", "aria-label": "The least number of stars" }, starOptions);
const stacksBox = el("input", { id: "selection-stacks", type: "checkbox" });
const flawedBox = el("input", { id: "selection-flawed", type: "checkbox" });
const showOptions = Object.entries(SHOWN).map(([value, title]) => el("option", { value }, title));
const showSelect = el("select", { id: "selection-show" }, showOptions);
const radios = Object.fromEntries(["best", "stars", "picks", "all"].map((keep) => [keep, makeRadio(keep)]));

let drawnFor = null; // what the controls were last set from, so that nothing half typed or chosen is overwritten
let isCountTyped = false; // whether the field holds text that has not been applied
let typingTimer;

function makeRadio(keep) {
  return el("input", { id: `keep-${keep}`, type: "radio", name: "keep", onchange: () => chooseRule({ keep }) });
}

/** Changes the rule by another control than the count's field, whose unapplied text is then given up. */
export function chooseRule(changes) {
  clearTimeout(typingTimer);
  isCountTyped = false;
  drawnFor = null;
  showCountProblem("");
  changeSelection(changes);
  drawRuleForm(selectionRule());
}

/**
 * Makes the choice between the best so many, enough stars, picks alone, and all.
 * @param {() => void} onCountEntered Is called once Enter has applied a count.
 */
export function makeRuleForm(onCountEntered) {
  countInput.addEventListener("input", () => typeCount(countInput.value));
  countInput.addEventListener("change", applyTypedCount);
  countInput.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or the field that gets the focus would take this Enter too
    if (applyTypedCount()) onCountEntered();
  });
  starsSelect.addEventListener("change", () => chooseRule({ keep: "stars", stars: Number(starsSelect.value) }));
  return el(
    "div",
    { class: "rule", role: "radiogroup", "aria-label": "Which pictures to select" },
    el("div", { class: "row" }, el("label", {}, radios.best, " The best"), countInput),
    countProblem,
    el("div", { class: "row" }, el("label", {}, radios.stars, " Rated at least"), starsSelect),
    el("div", { class: "row" }, el("label", {}, radios.picks, " Only my picks"), el("label", {}, radios.all, " All")),
  );
}

/** Makes the switches for stacks and for flawed pictures, and the choice of what the grid shows. */
export function makeRuleOptions() {
  stacksBox.addEventListener("change", () => changeSelection({ stacks: stacksBox.checked }));
  flawedBox.addEventListener("change", () => changeSelection({ flawed: flawedBox.checked }));
  showSelect.addEventListener("change", () => changeView({ show: showSelect.value || null }, { push: true }));
  return el(
    "div",
    { class: "rule" },
    el("label", {}, "In the grid, show ", showSelect),
    el("label", {}, stacksBox, " Stack the versions of a picture"),
    el("label", {}, flawedBox, " Allow blank and blurred pictures"),
  );
}

/** Makes the controls show a rule. */
export function drawRuleForm(rule) {
  const contents = JSON.stringify([rule, readView().show]);
  if (contents === drawnFor) return;
  drawnFor = contents;
  for (const [keep, radio] of Object.entries(radios)) radio.checked = keep === rule.keep;
  if (!isCountTyped) countInput.value = rule.keep === "best" ? rule.count : "";
  starsSelect.value = rule.stars;
  stacksBox.checked = rule.stacks;
  flawedBox.checked = rule.flawed;
  showSelect.value = readView().show ?? "";
}

export function focusCount() {
  countInput.focus();
  countInput.select();
}

/** Puts a count in the field, and applies it after a pause, unless another has come by then. */
export function typeCount(count) {
  if (countInput.value !== String(count)) countInput.value = count;
  isCountTyped = true;
  showCountProblem("");
  clearTimeout(typingTimer);
  if (countInput.value.trim()) typingTimer = setTimeout(applyTypedCount, MILLISECONDS_AFTER_TYPING);
}

/** Applies the count in the field at once. Returns false, and says why, if that is no whole number. */
export function applyTypedCount() {
  clearTimeout(typingTimer);
  if (!isCountTyped) return true;
  const digits = countInput.value.replaceAll(/,(?=\d{3}\b)|\s/g, "");
  const isUnused = digits === "" && selectionRule().keep !== "best";
  if (!isUnused && !WHOLE_NUMBER.test(digits)) {
    showCountProblem("Type how many pictures you want, such as 30.");
    return false;
  }
  if (!isUnused) changeSelection({ keep: "best", count: Number(digits) });
  isCountTyped = false;
  return true;
}

function showCountProblem(text) {
  countProblem.textContent = text;
  countInput.setAttribute("aria-invalid", Boolean(text));
}
