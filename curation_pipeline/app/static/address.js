/**
 * @file The view: what the page shows, kept in its address, so that a reload, Back and a copied link bring it back.
 *
 * An address reads `#browse?name=sun&sort=stars`: the tab, and then each field that differs from its default. All tabs
 * share the fields, so a change of tab keeps them. A field that cannot be read takes its default.
 */

const TABS = ["browse", "label", "review", "answers"];
const MILLISECONDS_BETWEEN_WRITES = 150; // browsers refuse a page that rewrites its address too often
const IMAGE_ID = /^[0-9a-f]{64}$/;
const FILTER = /^(.+?):(is|is not|contains|at least|at most|is empty|is not empty):(.*)$/s;

// The kinds of field. `read` turns the address's texts for one name into a value, and `write` does the opposite.
export const TEXT = { read: ([text]) => text ?? "", write: (text) => (text ? [text] : []) };
export const SWITCH = { read: ([text]) => text === "1", write: (isOn) => (isOn ? ["1"] : []) };
export const NUMBER = optional((text) => (text.trim() && Number.isFinite(Number(text)) ? Number(text) : null));
export const COUNT = optional((text) => (/^[1-9]\d{0,8}$/.test(text) ? Number(text) : null));
export const IMAGE = optional((text) => (IMAGE_ID.test(text) ? text : null));
export const oneOf = (...choices) => optional((text) => (choices.includes(text) ? text : null));
const FILTERS = {
  read(texts) {
    const matches = texts.map((text) => FILTER.exec(text)).filter(Boolean);
    return matches.map(([, column, test, value]) => ({ column, test, value }));
  },
  write: (filters) => filters.map(({ column, test, value }) => `${column}:${test}:${value}`),
};

const fields = {
  name: TEXT, // words of the file's path
  words: TEXT, // what the pictures are to show
  like: IMAGE, // the image that they are to resemble
  top: COUNT, // how many of the most alike to show
  filters: FILTERS,
  sort: TEXT, // a column, or "" for the most useful one
  direction: oneOf("rising", "falling"),
  these: SWITCH, // whether Label asks only about the files that pass the search and the filters
};
const listeners = [];
let view = parseAddress(location.hash);
let pauseTimer = null; // runs after each rewriting of the address
let stepsToTake = null; // while the browser is going back for `stepBack`: the steps that are to be pushed after it

/** Makes a kind of field whose default is null. `parse` returns the value of a text, or null if it has none. */
function optional(parse) {
  return {
    read: ([text]) => (text == null ? null : parse(text)),
    write: (value) => (value == null ? [] : [String(value)]),
  };
}

/**
 * Adds a field to the view. Call it as a module loads, before the address is first written.
 * @param {string} name
 * @param {{read: Function, write: Function}} kind Such as TEXT, SWITCH, NUMBER, COUNT, IMAGE or `oneOf("a", "b")`.
 */
export function addViewField(name, kind) {
  fields[name] = kind;
  view = { ...view, [name]: parseAddress(location.hash)[name] };
}

/** Returns the view: `tab`, and the value of each field. Change it only with `changeView`. */
export function readView() {
  return view;
}

/**
 * Changes some fields of the view, writes the address, and tells the listeners. It does nothing if no value differs.
 * @param {object} changes
 * @param {{push?: boolean}} [options] With `push`, the change is a step of its own, which Back undoes.
 */
export function changeView(changes, { push = false } = {}) {
  const address = formatAddress({ ...view, ...changes });
  if (address === formatAddress(view)) return;
  const earlier = view;
  view = parseAddress(address);
  if (push) pushStep({ from: formatAddress(earlier), to: address, fields: Object.keys(changes) });
  else if (pauseTimer == null) writeAddressAndPause();
  tellListeners(earlier, false);
}

/**
 * Undoes a step, such as the opening of a picture, as Back would, but keeps all other fields as they are.
 * @param {object} changes The step's fields, with their earlier values. If the last step was another, it is kept.
 */
export function stepBack(changes) {
  const isLastStep = String(history.state?.fields) === String(Object.keys(changes));
  if (isLastStep && !stepsToTake) {
    stepsToTake = [];
    history.back();
  }
  changeView(changes);
}

function pushStep(step) {
  if (stepsToTake) {
    stepsToTake.push(step);
    return;
  }
  history.replaceState(history.state ?? {}, "", step.from);
  history.pushState({ fields: step.fields }, "", step.to);
}

/**
 * Calls `listener` after each change of the view. It is not called for the view with which the page opens.
 * @param {(view: object, changed: Set<string>, isFromBrowser: boolean) => void} listener It gets the names of the
 *   fields that changed, and whether the cause was Back, Forward or a link, and not `changeView`.
 */
export function onView(listener) {
  listeners.push(listener);
}

function parseAddress(hash) {
  const [, tab, query] = /^#?([^?]*)\??(.*)$/s.exec(hash);
  const parameters = new URLSearchParams(query);
  const values = Object.entries(fields).map(([name, kind]) => [name, kind.read(parameters.getAll(name))]);
  return { tab: TABS.includes(tab) ? tab : TABS[0], ...Object.fromEntries(values) };
}

function formatAddress(values) {
  const parameters = new URLSearchParams();
  for (const [name, kind] of Object.entries(fields)) {
    for (const text of kind.write(values[name] ?? kind.read([]))) parameters.append(name, text);
  }
  const query = parameters.toString().replaceAll("%3A", ":");
  return query ? `#${values.tab}?${query}` : `#${values.tab}`;
}

/** Puts the view in the present entry of the history. An entry that has a state is one that this module has seen. */
function writeAddress() {
  if (!stepsToTake) history.replaceState(history.state ?? {}, "", formatAddress(view));
}

function writeAddressAndPause() {
  writeAddress();
  pauseTimer = setTimeout(() => {
    pauseTimer = null;
    if (location.hash !== formatAddress(view)) writeAddressAndPause();
  }, MILLISECONDS_BETWEEN_WRITES);
}

function tellListeners(earlier, isFromBrowser) {
  const names = Object.keys(view).filter((name) => JSON.stringify(view[name]) !== JSON.stringify(earlier[name]));
  if (names.length === 0) return;
  const current = view;
  for (const listener of listeners) listener(current, new Set(names), isFromBrowser);
}

/** Takes the view from the address, after Back, Forward or a link. A link to a bare `#label` keeps the rest. */
function followAddress() {
  if (stepsToTake) {
    const steps = stepsToTake;
    stepsToTake = null;
    steps.forEach(pushStep);
    writeAddress();
    return;
  }
  const earlier = view;
  const parsed = parseAddress(location.hash);
  const isLinkToTab = history.state == null && !location.hash.includes("?");
  view = isLinkToTab ? { ...view, tab: parsed.tab } : parsed;
  writeAddress();
  tellListeners(earlier, true);
}

history.replaceState(history.state ?? {}, "");
window.addEventListener("popstate", followAddress);
