/**
 * @file Stars and flags, for the grid and the large view. A *flag* is "pick" or "reject", and both are *marks*.
 *
 * A mark shows at once: the changes that are still waiting to be saved are laid over what the server has.
 */
import { currentRater } from "./names.js";
import { app, callApi, connection, newId, save } from "./server.js";
import { onState, onSwitch } from "./state.js";
import { counted } from "./text.js";

/** @typedef {{stars: ?number, flag: ?("pick"|"reject")}} Marks */

/** The keys that set a mark, as in Lightroom. A digit gives that many stars. */
export const MARKING_KEYS = [..."012345pxu"];

const FLAGS_BY_KEY = { p: "pick", x: "reject", u: null };
const VERBS = { pick: "Picked", reject: "Rejected", null: "Unflagged" };

const listeners = [];
const storedMarks = new Map(); // by image id, as the server last said
const upToDate = new Set(); // the ids whose stored marks are current, or are being fetched
const marksByChange = new WeakMap(); // what each waiting change's body does, by image id
let idsToFetch = [];
let fetchRound = 0; // a reply to a call from an earlier round may be out of date
let answersVersion = null;

/** Calls `listener` whenever marks may have changed: by a key, a refusal, an undo or another tab. */
export function onMarked(listener) {
  listeners.push(listener);
}

/**
 * Returns the current rater's stars for an image, and its flag. Marks that the page lacks are fetched, for `onMarked`.
 * @param {string} imageId
 * @returns {Marks}
 */
export function marksOf(imageId) {
  if (!upToDate.has(imageId)) fetchSoon(imageId);
  const unsaved = connection.waiting.map((change) => marksSetBy(change).get(imageId));
  return Object.assign({ stars: null, flag: null }, storedMarks.get(imageId), ...unsaved);
}

/**
 * Gives images the mark that a key stands for. It resolves once that is stored or refused.
 * @param {string} key One of `MARKING_KEYS`.
 * @param {string[]} imageIds
 * @param {string} [what] Names the images in the status, as in "beach.jpg".
 */
export function markByKey(key, imageIds, what = counted(imageIds.length, "picture")) {
  if (key in FLAGS_BY_KEY) {
    const flag = FLAGS_BY_KEY[key];
    return saveMarks("flag", { images: imageIds, flag }, `${VERBS[flag]} ${what}`);
  }
  const stars = Number(key);
  return saveMarks("rate", { images: imageIds, stars }, `${stars ? `${stars} ★` : "No stars"} for ${what}`);
}

/** Picks one image and rejects the others, as one step to undo. */
export function keepOnly(keptId, otherIds) {
  const description = `Picked 1 picture and rejected ${counted(otherIds.length, "other")}`;
  return saveMarks("flag", { images: [keptId], flag: "pick", rejected: otherIds }, description);
}

/** Has the marks fetched again, since they may have changed on the server. */
export function refreshMarks() {
  fetchRound += 1;
  upToDate.clear();
  for (const listener of listeners) listener();
}

/** Saves a change, and resolves once it is stored or refused. The status tells the user of a refusal. */
async function saveMarks(route, fields, description) {
  if (fields.images.length === 0) return;
  const body = { ...fields, aspect: app.aspect, rater: currentRater(), id: newId() };
  const saving = save(route, body, description);
  for (const listener of listeners) listener();
  const isStored = await saving.then(() => true, () => false);
  if (isStored) {
    for (const [id, marks] of marksSetBy({ route, body })) storedMarks.set(id, { ...storedMarks.get(id), ...marks });
  }
  refreshMarks();
}

/** Returns the marks that a change sets, by image id. Stars count only if they are this rater's, in this aspect. */
function marksSetBy({ route, body }) {
  const setsOwnStars = route === "rate" && body.aspect === app.aspect && body.rater === currentRater();
  if (!setsOwnStars && route !== "flag") return new Map();
  if (!marksByChange.has(body)) {
    const marks = setsOwnStars ? { stars: body.stars || null } : { flag: body.flag };
    const rejected = (body.rejected ?? []).map((id) => [id, { flag: "reject" }]);
    marksByChange.set(body, new Map([...rejected, ...body.images.map((id) => [id, marks])]));
  }
  return marksByChange.get(body);
}

/** Fetches an image's marks, in one call with all others that are asked for while the page is being drawn. */
function fetchSoon(imageId) {
  upToDate.add(imageId);
  idsToFetch.push(imageId);
  if (idsToFetch.length === 1) setTimeout(fetchMarks);
}

async function fetchMarks() {
  const images = idsToFetch;
  const round = fetchRound;
  idsToFetch = [];
  const reply = await callApi("marks", { images, rater: currentRater() }).catch(() => null);
  if (!reply) answersVersion = null; // so that the next state tries again
  if (!reply || round !== fetchRound) return;
  images.forEach((id, index) => storedMarks.set(id, { stars: reply.stars[index], flag: reply.flags[index] }));
  for (const listener of listeners) listener();
}

onState((state) => {
  if (state.answers_version === answersVersion) return;
  answersVersion = state.answers_version;
  refreshMarks();
});
onSwitch(() => {
  for (const marks of storedMarks.values()) marks.stars = null; // those were another aspect's, or another rater's
  refreshMarks();
});
