// A turn's tokens as the model wrote them, each marked with where it came from.

import { element, extend } from "./dom.js";
import { SOURCES } from "./wording.js";

export class Tokens {
  #tokens = element("pre");
  #counts = {};
  #legend = element("ul.legend.quiet.small");
  view = element("details.tokens", { open: "", hidden: "" }, element("summary", {}, "Tokens, by source"));

  constructor() {
    for (const [source, name] of Object.entries(SOURCES)) {
      this.#counts[source] = new Text("0");
      const sample = element("span.token", { "data-source": source }, name);
      this.#legend.append(element("li", { hidden: "" }, sample, this.#counts[source]));
    }
    this.view.append(element("div", {}, this.#tokens), this.#legend);
  }

  add({ text, source }) {
    source ??= "alone";
    const attributes = { "data-source": source, title: SOURCES[source] };
    const token = element("span.token", attributes, text.replaceAll("\n", "↵"));
    extend(this.#tokens, token, text.endsWith("\n"));
    const count = this.#counts[source];
    count.data = Number(count.data) + 1;
    this.view.hidden = count.parentElement.hidden = false;
  }
}
