/** @file The server's state, which main.js fetches once a second, and the choices that the browser remembers. */
import { app, latestCallOnly } from "./server.js";

const listeners = [];
const fetchState = latestCallOnly();

/**
 * Calls `listener` with the server's state each time that it has been fetched, whether or not it has changed.
 * @param {(state: object) => void} listener
 */
export function onState(listener) {
  listeners.push(listener);
}

/** Fetches the server's state into `app.state`, and tells the listeners. */
export async function refreshState() {
  const state = await fetchState("state");
  if (!state) return;
  app.state = state;
  for (const listener of listeners) listener(state);
}

/**
 * Returns a remembered choice for this project, such as the rater's name, or null if none has been made.
 * A tab starts with the browser's last choice and then keeps its own, so that two raters can have a tab each.
 * @param {string} name
 */
export function readPreference(name) {
  const key = storageKey(name);
  if (!(key in sessionStorage)) sessionStorage.setItem(key, localStorage.getItem(key));
  return JSON.parse(sessionStorage.getItem(key));
}

/**
 * Remembers a choice for this project, in this tab and for tabs that are opened later.
 * @param {string} name
 * @param {*} value Anything that JSON can hold.
 */
export function savePreference(name, value) {
  const json = JSON.stringify(value);
  localStorage.setItem(storageKey(name), json);
  sessionStorage.setItem(storageKey(name), json);
}

function storageKey(name) {
  return `${app.state.file} ${name}`;
}
