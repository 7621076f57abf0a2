// The latest requests of every client.

import { byId, element, facts, note, problem, row } from "./dom.js";
import { ask } from "./server.js";
import { OUTCOMES, acceptance, number, read, written } from "./wording.js";

const POLL_MS = 2000;
const panel = byId("requests");

let poll;

/** Show them, and go on doing so for as long as the panel is open. */
export async function watchRequests() {
  if (panel.hidden) return;
  const fresh = element("div", {}, ...(await ask("requests").then(list, (error) => [problem(error)])));
  if (!fresh.isEqualNode(panel.firstChild)) panel.replaceChildren(fresh); // which would lose a selection
  clearTimeout(poll);
  poll = setTimeout(watchRequests, POLL_MS);
}

function list(requests) {
  if (!requests.length) return [note("None yet. Each client's requests appear here, without their text.")];
  return [note("From every client, the latest first."), element("ul.rows", {}, ...requests.map(entry))];
}

function entry({ ended, outcome, waited, timings, cache_miss }) {
  return row(
    element("span", { "data-status": outcome }, OUTCOMES[outcome]),
    element("span.quiet", {}, new Date(ended * 1000).toLocaleTimeString()),
    facts([
      ["Waited", waited >= 0.1 && `${number(waited, 1)} s`],
      ["Read", timings && read(timings)],
      ["Cache miss", cache_miss ?? (timings?.cache_n === 0 && "nothing cached began like this prompt")],
      ["Wrote", timings && written(timings)],
      ["Accepted", timings && acceptance(timings)],
    ]),
  );
}
