// The fields in which the user plays the tools.

import { element, onEnter } from "./dom.js";

/** Calls `go` with the tool messages. Returns a function that withdraws the offer. */
export function askForResults(calls, go) {
  const fields = calls.map(({ name, card }) => {
    const field = element("textarea", { rows: 1, "aria-label": `Result of ${name}`, spellcheck: false });
    card.append(element("label.result", {}, "Result", field));
    return field;
  });
  const button = element("button.primary", {}, calls.length > 1 ? "Send results" : "Send result");
  const footer = element("p", {}, button);
  calls.at(-1).card.after(footer);

  let sent = false;
  button.addEventListener("click", () => {
    sent = true;
    go(calls.map(({ id }, index) => ({ role: "tool", tool_call_id: id, content: fields[index].value })));
  });
  fields.forEach((field, index) =>
    onEnter(field, () => sent || (fields[index + 1] ? fields[index + 1].focus() : button.click())),
  );

  return () => {
    footer.remove();
    for (const field of fields) {
      field.readOnly = true;
      if (!sent) field.parentElement.remove();
    }
  };
}
