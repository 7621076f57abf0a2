// The grammar and the enforcement report, kept in step with the tools as they are edited.

import { byId, element, facts, row } from "./dom.js";
import { ask } from "./server.js";
import { requestFor } from "./settings.js";

const PAUSE_MS = 300;
const VERDICTS = {
  grammar: "held by the grammar",
  checked: "held with validation",
  loose: "not held, by the server's --strict",
  flawed: "held, except for what is ignored",
};

let pause, latest;

export function watchTools() {
  for (const id of ["tools", "tool-choice", "effort"]) {
    byId(id).addEventListener("input", () => {
      clearTimeout(pause);
      pause = setTimeout(refresh, PAUSE_MS);
    });
  }
  refresh();
}

async function refresh() {
  latest?.abort();
  const { signal } = (latest = new AbortController());
  try {
    const { gbnf, tools } = await ask("grammar", requestFor([{ role: "user", content: "Hello" }]), signal);
    byId("grammar").textContent = gbnf ?? "# None: the model writes freely.";
    byId("reports").replaceChildren(...tools.map(report));
    if (!tools.length) byId("reports").append(element("li.quiet", {}, "No tool may be called."));
    showProblem("");
  } catch (error) {
    if (!signal.aborted) showProblem(error.message);
  }
}

function showProblem(message) {
  byId("tools-problem").textContent = message;
  byId("tools").setAttribute("aria-invalid", Boolean(message));
  byId("enforcement").hidden = Boolean(message);
}

function report({ name, status, keywords, gaps = [], ignored = [] }) {
  return row(
    element("code", {}, name),
    element("span", { "data-status": status }, VERDICTS[status]),
    facts([
      ...ignored.map(({ pointer, reason }) => ["Ignored", `#${pointer}: ${reason}`]),
      ["Grammar", keywords && (keywords.join(", ") || "JSON syntax")],
      ...gaps.map(({ pointer, reason }) => ["Validation", `#${pointer}: ${reason}`]),
    ]),
  );
}
