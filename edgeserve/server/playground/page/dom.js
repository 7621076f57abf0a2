// Building elements. A string always becomes a text node, and never markup.

const BLOCK_LENGTH = 100;

export const byId = (id) => document.getElementById(id);

/** `name` is a tag and any classes, as in "p.quiet.small". */
export function element(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  made.append(...children);
  return made;
}

export const note = (text) => element("p.quiet.small", {}, text);
export const problem = (error) => element("p.problem", { role: "alert" }, error.message);

/** One row of a panel: a heading in two parts, and what follows it. */
export function row(left, right, ...rest) {
  return element("li", {}, element("p.heading", {}, left, right), ...rest);
}

/** Pairs of a term and its value. Those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  const cells = known.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
  return element("dl.facts", {}, ...cells);
}

/** Add to a text that may grow long. It is kept in blocks, since the browser lays out a changed one anew. */
export function extend(box, piece, endsLine) {
  const block = box.lastChild ?? box.appendChild(element("span.block"));
  block.append(piece);
  if (endsLine && block.childNodes.length >= BLOCK_LENGTH) box.append(element("span.block"));
}

export function onEnter(field, act) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    act();
  });
}
