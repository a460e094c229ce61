/**
 * @file Calls to the server's routes, which are in the package `api`. `callApi` reads, and `save` stores.
 *
 * Changes wait in a queue and are sent one at a time, each until the server has stored or refused it. The browser's
 * storage has a copy of the queue, so whichever page of the project is open next sends what a closed one left behind.
 */
import { untilReleased } from "./focus.js";

/** What the whole page shares: the aspect being judged, and the latest reply of the route `state`. */
export const app = { aspect: null, state: null };

/**
 * A change to be stored.
 * @typedef {object} Change
 * @property {string} key Its name in the browser's storage. Keys sort in the order in which the changes were made.
 * @property {string} route
 * @property {object} body
 * @property {string} description What it is, in the user's words.
 * @property {number} time When it was made, in milliseconds.
 * @property {boolean} [isOnlyInMemory] Whether the browser's storage had no room for it.
 * @property {{resolve: Function, reject: Function, showsRefusal: boolean}} [caller] Only on the page that made it.
 */

/** How the connection and the saving stand. Only this file changes it, and `onConnection` tells when. */
export const connection = {
  /** @type {?string} Why the server cannot be reached, or null if it can. */
  outage: null,
  /** @type {Change[]} Not on disk yet, oldest first. */
  waiting: [],
  /** @type {?string} Why the oldest waiting change has failed so far. */
  obstacle: null,
  /** @type {Array<{change: Change, reason: string}>} Changes that the server will not store. */
  refused: [],
  /** @type {?string} The description of the last change, if that is on disk. */
  lastSaved: null,
};

const NO_ANSWER = "The app does not answer. Is 'curation ui' still running?";
const RESTARTED = "The app has been restarted. Open the new address that 'curation ui' printed.";
const SECONDS_FOR_A_CALL = 60;
const SECONDS_FOR_A_SAVE = 15;
const SECONDS_BETWEEN_TRIES = 1;
const SECONDS_BEFORE_ADOPTING = 3; // until then, a change is left to the browser tab that made it

const connectionListeners = [];
const reconnectListeners = [];
let isSending = false;
let lastChangeTime = 0;

/** A call failed for a reason that may pass, so it is worth making again. */
class PassingError extends Error {}

/** Calls `listener` whenever `connection` may have changed. */
export function onConnection(listener) {
  connectionListeners.push(listener);
}

/** Calls `listener` whenever the server answers again after an outage. */
export function onReconnect(listener) {
  reconnectListeners.push(listener);
}

function updateConnection(changes = {}) {
  const hasReconnected = connection.outage && changes.outage === null;
  Object.assign(connection, changes);
  for (const listener of connectionListeners) listener();
  if (hasReconnected) for (const listener of reconnectListeners) listener();
}

/** Resolves after this many seconds. */
export function pause(seconds) {
  return new Promise((resolve) => setTimeout(resolve, seconds * 1000));
}

/** Returns a random id. `crypto.randomUUID` would not do: a page on plain HTTP has it only at a loopback address. */
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * Calls a route once, for the aspect being judged unless `body` names another.
 * @param {string} route The name after `api/`.
 * @param {object} [body]
 * @param {{seconds?: number}} [options] How long to wait for the reply. It may be Infinity.
 * @returns {Promise<object>} The reply. A failure rejects with an Error whose message is for the user.
 */
export async function callApi(route, body = {}, { seconds = SECONDS_FOR_A_CALL } = {}) {
  const request = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ aspect: app.aspect ?? undefined, ...body }),
    signal: Number.isFinite(seconds) ? AbortSignal.timeout(seconds * 1000) : null,
  };
  let response;
  let reply = null;
  try {
    response = await fetch(`api/${route}`, request);
    if (response.headers.get("content-type") === "application/json") reply = await response.json();
  } catch {
    response = null;
  }
  await untilReleased();
  const outage = outageShownBy(response);
  if (outage !== connection.outage) updateConnection({ outage });
  if (outage) throw new PassingError(outage);
  if (response.ok) return reply;
  if (!reply) throw new Error("The app has met a fault of its own. The terminal of 'curation ui' has the details.");
  const isDiskError = response.status >= 500;
  throw isDiskError ? new PassingError(reply.error) : new Error(reply.error);
}

/** Returns why the app is out of reach, judging by a response or by null for none. It is null if the app replied. */
function outageShownBy(response) {
  if (!response || [502, 503, 504].includes(response.status)) return NO_ANSWER;
  return response.status === 403 ? RESTARTED : null;
}

/**
 * Makes a version of `callApi` for what is on screen. Only the newest call counts, so that a slow reply overwrites no
 * later one, and during an outage that call is made again until it gets through.
 * @returns {(route: string, body?: object, options?: object) => Promise<?object>} It resolves to null if a newer call
 *     has been made.
 */
export function latestCallOnly() {
  let newestCall = 0;
  return async (route, body, options) => {
    newestCall += 1;
    const thisCall = newestCall;
    while (thisCall === newestCall) {
      try {
        const reply = await callApi(route, body, options);
        if (thisCall === newestCall) return reply;
      } catch (error) {
        if (thisCall === newestCall && !connection.outage) throw error;
        await pause(SECONDS_BETWEEN_TRIES);
      }
    }
    return null;
  };
}

/**
 * Stores a change, after all earlier ones. The header says whether it is waiting, saved or refused.
 * @param {string} route It may get the change more than once, and tells so by `body.id`.
 * @param {object} body Unless it names an aspect, it gets the one that is being judged at this moment.
 * @param {string} description What is stored, in the user's words, such as "3 ★ for beach.jpg".
 * @param {{showsRefusal?: boolean}} [options] Whether the caller shows a refusal itself, as a form does by its field.
 * @returns {Promise<object>} The reply, once the change is on disk. It rejects only if the change is refused.
 */
export function save(route, body, description, { showsRefusal = false } = {}) {
  lastChangeTime = Math.max(Date.now(), lastChangeTime + 1);
  const key = `${storagePrefix()}${lastChangeTime} ${newId()}`;
  const change = { key, route, body: { aspect: app.aspect, ...body }, description, time: lastChangeTime };
  try {
    localStorage.setItem(key, JSON.stringify(change));
  } catch {
    change.isOnlyInMemory = true; // the storage is full, but the browser asks before this page is closed
  }
  const reply = new Promise((resolve, reject) => {
    change.caller = { resolve, reject, showsRefusal };
  });
  reply.catch(() => null); // the header shows a refusal, so a caller need not catch it
  const refused = connection.refused.filter((refusal) => !isSecondTry(change, refusal.change));
  updateConnection({ waiting: [...connection.waiting, change], refused });
  sendWaitingChanges();
  return reply;
}

/** Whether a change is about the same thing as an earlier one, so that the earlier one's refusal is out of date. */
function isSecondTry(change, earlier) {
  const subjectOf = ({ route, body, description }) => JSON.stringify([route, body.aspect, body.images ?? description]);
  return subjectOf(change) === subjectOf(earlier);
}

/** Takes over the changes that other pages of this project have left waiting, such as this one before a reload. */
export function adoptWaitingChanges({ atOnce = false } = {}) {
  const isNew = (key) => key.startsWith(storagePrefix()) && !connection.waiting.some((change) => change.key === key);
  const isDue = (change) => change && (atOnce || Date.now() - change.time > SECONDS_BEFORE_ADOPTING * 1000);
  const stored = Object.keys(localStorage).filter(isNew).sort();
  const adopted = stored.map((key) => JSON.parse(localStorage.getItem(key))).filter(isDue);
  if (adopted.length === 0) return;
  updateConnection({ waiting: [...connection.waiting, ...adopted] });
  sendWaitingChanges();
}

/** Gives up a waiting change, as one that the disk will never take. It holds up all later ones until then. */
export function discardChange(change) {
  leaveQueue(change, { lastSaved: null });
  change.caller?.reject(new Error("The change was discarded."));
}

/** Forgets the refused changes, once the user has read why they were refused. */
export function dismissRefusals() {
  updateConnection({ refused: [] });
}

function storagePrefix() {
  return `unsaved ${app.state.file} `;
}

async function sendWaitingChanges() {
  if (isSending) return;
  isSending = true;
  while (connection.waiting.length > 0) await sendChange(connection.waiting[0]);
  isSending = false;
}

/** Tries once to store the oldest waiting change. It leaves the queue if it is stored or refused. */
async function sendChange(change) {
  const mayBeLeftToOthers = !change.caller || connection.outage === RESTARTED;
  const isSettledElsewhere = mayBeLeftToOthers && !change.isOnlyInMemory && !(change.key in localStorage);
  if (isSettledElsewhere) {
    leaveQueue(change, {});
    return;
  }
  try {
    if (app.state.cannot_save) throw new Error(app.state.cannot_save);
    const reply = await callApi(change.route, change.body, { seconds: SECONDS_FOR_A_SAVE });
    leaveQueue(change, { lastSaved: change.description });
    change.caller?.resolve(reply);
  } catch (error) {
    if (error instanceof PassingError) {
      updateConnection({ obstacle: error.message });
      await pause(SECONDS_BETWEEN_TRIES);
      return;
    }
    const refusals = change.caller?.showsRefusal ? [] : [{ change, reason: error.message }];
    leaveQueue(change, { lastSaved: null, refused: [...connection.refused, ...refusals] });
    change.caller?.reject(error);
  }
}

function leaveQueue(change, outcome) {
  localStorage.removeItem(change.key);
  updateConnection({ waiting: connection.waiting.filter((other) => other !== change), obstacle: null, ...outcome });
}
