// Requests to the playground's routes. A failure is an Error whose message is fit to show.

import { askForKey, authorization } from "./key.js";

const LOST = "The server does not answer. Check that it is still running.";

export const ask = async (route, body, signal) => (await send(route, body, signal)).json();

/** The objects of a stream of server-sent events. */
export async function* stream(route, body, signal) {
  const reader = (await send(route, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  while (true) {
    const { value, done } = await reader.read().catch(lost);
    if (done) lost();
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const frame = JSON.parse(data);
      if (frame.error) throw new Error(frame.error.message);
      yield frame;
    }
  }
}

async function send(route, body, signal) {
  const request = body ? { method: "POST", body: JSON.stringify(body), signal } : { signal };
  while (true) {
    const headers = { "Content-Type": "application/json", ...authorization() };
    const response = await fetch(`playground/${route}`, { ...request, headers }).catch(lost);
    if (response.ok) return response;
    if (response.status !== 401) throw new Error((await response.json().catch(lost)).error.message);
    await askForKey();
  }
}

function lost() {
  throw new Error(LOST);
}
