// A chat request, from what the Tools and Settings panels say.

import { byId } from "./dom.js";
import { keep } from "./kept.js";

document.querySelectorAll("aside :is(textarea, input, select)").forEach(keep);

const valueOf = (id) => byId(id).value.trim() || null;
const numberIn = (id) => valueOf(id) && Number(valueOf(id));

export function requestFor(messages) {
  const system = valueOf("system");
  return {
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    tools: tools(),
    tool_choice: valueOf("tool-choice"),
    reasoning_effort: valueOf("effort"),
    temperature: numberIn("temperature"),
    max_tokens: numberIn("max-tokens"),
  };
}

function tools() {
  try {
    return JSON.parse(valueOf("tools") && byId("tools").value);
  } catch (error) {
    throw new Error(`The tools are not JSON: ${error.message}.`);
  }
}
