/** @file Calls to the server's routes, which are in the package `api`. */

/** What the whole page shares: the aspect being judged, and the latest reply of the route `state`. */
export const app = { aspect: null, state: null };

/**
 * Calls a route for the aspect being judged, unless `body` names another.
 * @param {string} route The name after `api/`.
 * @param {object} [body]
 * @returns {Promise<object>} The reply. A refusal rejects with an Error whose message is for the user.
 */
export async function callApi(route, body = {}) {
  const request = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ aspect: app.aspect ?? undefined, ...body }),
  };
  let response;
  try {
    response = await fetch(`api/${route}`, request);
  } catch {
    throw new Error("The app does not answer. Is 'curation ui' still running?");
  }
  if (response.ok) return response.json();
  if (response.headers.get("content-type") === "application/json") {
    const refusal = await response.json();
    throw new Error(refusal.error);
  }
  throw new Error(await response.text());
}

/**
 * Makes a version of `callApi` in which only the newest call counts, so that a slow reply overwrites no later one.
 * @returns {(route: string, body?: object) => Promise<?object>} It resolves to null if a newer call has been made.
 */
export function latestCallOnly() {
  let newestCall = 0;
  return async (route, body) => {
    newestCall += 1;
    const thisCall = newestCall;
    try {
      const reply = await callApi(route, body);
      return thisCall === newestCall ? reply : null;
    } catch (error) {
      if (thisCall === newestCall) throw error;
      return null;
    }
  };
}
