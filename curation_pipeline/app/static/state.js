// The server's routes, and its state, which is asked for once a second.

export const $ = (id) => document.getElementById(id);
export const app = { aspect: null, state: null };
const listeners = [];

export async function ask(route, body = {}) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ aspect: app.aspect ?? undefined, ...body }) };
  const response = await fetch(`api/${route}`, request).catch(() => { throw new Error("The app does not answer. Is 'curation ui' still running?"); });
  if (response.ok) return response.json();
  throw new Error(response.headers.get("content-type") === "application/json" ? (await response.json()).error : await response.text());
}

// Wraps `ask` so that a slow reply never overwrites a later one: it resolves to null instead.
export function latestOnly() {
  let newest = 0;
  return async (route, body) => {
    const number = ++newest, reply = await ask(route, body).catch((error) => { if (number === newest) throw error; });
    return number === newest ? reply : null;
  };
}

export function onState(listener) {
  listeners.push(listener);
}

const askState = latestOnly();

export async function refresh() {
  const state = await askState("state");
  if (!state) return;
  app.state = state;
  listeners.forEach((listener) => listener(state));
}

// A tab starts with the browser's last choice and then keeps its own, so that two raters can have a tab each.
export function preference(name, value) {
  const key = `${app.state.file} ${name}`;
  if (value !== undefined) localStorage.setItem(key, JSON.stringify(value));
  if (value !== undefined || !(key in sessionStorage)) sessionStorage.setItem(key, localStorage.getItem(key));
  return JSON.parse(sessionStorage.getItem(key));
}

// Draws only if what is shown has changed, so that a list does not close under the pointer.
export function draw(node, shown, children) {
  if (node.drawn !== (node.drawn = JSON.stringify(shown))) fill(node, children());
}

export function options(select, names, chosen, title = (name) => name) {
  draw(select, names, () => names.map((name) => el("option", { value: name }, title(name))));
  if (select.chosen !== chosen || !names.includes(select.value) || document.activeElement !== select) select.value = select.chosen = chosen;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, ...children);
}

export function plain(value) {
  if (Array.isArray(value)) return value.join(", ");
  return typeof value === "number" && !Number.isInteger(value) ? value.toFixed(2) : String(value ?? "");
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
