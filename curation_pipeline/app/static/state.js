/**
 * @file The server's state, which main.js fetches once a second, and the choices that the browser remembers.
 *
 * The aspect being judged is always one that the server lists, so no remembered name can lock the user out.
 */
import { adoptWaitingChanges, app, callApi, latestCallOnly } from "./server.js";
import { announce } from "./status.js";

const SECONDS_FOR_THE_STATE = 10;

const stateListeners = [];
const switchListeners = [];
const fetchState = latestCallOnly();

/**
 * Calls `listener` with the server's state each time that it has been fetched, whether or not it has changed.
 * @param {(state: object) => void} listener
 */
export function onState(listener) {
  stateListeners.push(listener);
}

/** Calls `listener` as soon as the aspect or the rater is switched. `app.state` is then still the former aspect's. */
export function onSwitch(listener) {
  switchListeners.push(listener);
}

/** Fetches the server's state into `app.state`, and tells the listeners. */
export async function refreshState() {
  if (!app.aspect) await chooseFirstAspect();
  const aspect = app.aspect;
  const state = await fetchState("state", { aspect }, { seconds: SECONDS_FOR_THE_STATE });
  if (!state) return;
  if (!state.aspects.includes(aspect)) {
    const successor = successorOf(aspect, state);
    announce(`The aspect “${aspect}” has been renamed or deleted. You are judging “${successor}”.`);
    await switchAspect(successor);
    return;
  }
  app.state = { ...state, aspect };
  adoptWaitingChanges();
  for (const listener of stateListeners) listener(app.state);
}

/** Begins with the aspect that was last picked, and sends the changes that an earlier page left waiting. */
async function chooseFirstAspect() {
  const state = await callApi("state", {}, { seconds: SECONDS_FOR_THE_STATE });
  if (app.aspect) return;
  app.state = state;
  app.aspect = successorOf(readPreference("aspect"), state);
  adoptWaitingChanges({ atOnce: true });
}

/** Returns an aspect if the project has it, or else its new name, or else the default aspect. */
function successorOf(aspect, { aspects, former }) {
  return [aspect, former.aspect[aspect], aspects[0]].find((name) => aspects.includes(name));
}

/** Judges another of the project's aspects from this moment on. It resolves once that one's state is shown. */
export async function switchAspect(aspect) {
  app.aspect = aspect;
  savePreference("aspect", aspect);
  for (const listener of switchListeners) listener();
  await refreshState();
}

/** Gives all answers from this moment on under another name. */
export function switchRater(name) {
  savePreference("rater", name);
  for (const listener of switchListeners) listener();
}

/**
 * Returns a remembered choice for this project, such as the rater's name, or null if none has been made.
 * A tab starts with the browser's last choice and then keeps its own, so that two raters can have a tab each.
 * @param {string} name
 */
export function readPreference(name) {
  const key = storageKey(name);
  if (!(key in sessionStorage)) sessionStorage.setItem(key, localStorage.getItem(key));
  try {
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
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
