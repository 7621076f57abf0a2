// One turn of the model: it is shown as it streams, and adds up to the message for the history.

import { element, extend, note, problem } from "./dom.js";
import { Tokens } from "./tokens.js";
import { OUTCOMES, written } from "./wording.js";

/** Line by line, since a newline seldom comes at the end of a piece. */
function extendText(box, text) {
  for (const line of text.split(/(?<=\n)/)) extend(box, line, line.endsWith("\n"));
}

export class Turn {
  #answer = element("div.answer");
  #tokens = new Tokens();
  #reasoning = null;
  #text = null;
  #message = { role: "assistant", content: "", reasoning_content: "" };
  #calls = [];
  #outcome = "cancelled";
  #timings = null;
  view = element("article.turn", { "aria-label": "The model", "aria-busy": true });

  constructor() {
    this.view.append(this.#answer, this.#tokens.view);
  }

  add({ token, choices, timings }) {
    if (token) return this.#tokens.add(token);
    const [{ delta, finish_reason }] = choices;
    if (delta.reasoning_content) this.#addReasoning(delta.reasoning_content);
    if (delta.content) this.#addText(delta.content);
    delta.tool_calls?.forEach((call) => this.#addToCall(call));
    this.#outcome = finish_reason ?? this.#outcome;
    this.#timings = timings;
  }

  /** The calls that await a result, each with its card. A turn that was cut has none. */
  get calls() {
    return this.#outcome === "tool_calls" ? this.#calls : [];
  }

  /** Null if there is nothing to remember. */
  get message() {
    const tool_calls = this.calls.map(({ id, name, text }) => ({
      id,
      function: { name, arguments: text.textContent },
    }));
    return this.#message.content || tool_calls.length ? { ...this.#message, tool_calls } : null;
  }

  end(error) {
    const account = [OUTCOMES[this.#outcome], this.#timings && written(this.#timings)];
    this.view.append(error ? problem(error) : note(account.filter(Boolean).join(" · ")));
    this.view.setAttribute("aria-busy", false);
  }

  #addReasoning(text) {
    if (!this.#reasoning) {
      this.#reasoning = element("p");
      const summary = element("summary", {}, "Reasoning");
      this.#answer.append(element("details.reasoning", { open: "" }, summary, this.#reasoning));
    }
    extendText(this.#reasoning, text);
    this.#message.reasoning_content += text;
  }

  #addText(text) {
    this.#text ??= this.#answer.appendChild(element("p.text"));
    extendText(this.#text, text);
    this.#message.content += text;
  }

  #addToCall({ index, id, function: { name, arguments: more } }) {
    if (id) {
      const text = element("pre");
      const title = element("h3", {}, "Call to ", element("code", {}, name));
      const card = element("section.call", {}, title, text);
      this.#calls.push({ id, name, text, card });
      this.#answer.append(card);
      this.#text = null; // any further text goes below the call
    }
    this.#calls[index].text.append(more);
  }
}
