// The conversation: its history, and whose move it is.

import { byId, element, onEnter } from "./dom.js";
import { askForResults } from "./results.js";
import { stream } from "./server.js";
import { requestFor } from "./settings.js";
import { Turn } from "./turn.js";

const NEAR_THE_END_PX = 60;
const log = byId("log");
const field = byId("message");

let history = [];
let isFollowing = false;
let running = null; // the AbortController of the turn under way
let withdrawOffer = null; // of what the last turn invited: results, or another try

export function startChat() {
  onEnter(field, () => byId("composer").requestSubmit());
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (running || !field.value.trim()) return;
    say(field.value);
    field.value = "";
  });
  byId("example").addEventListener("click", ({ target }) => say(target.textContent));
  byId("stop").addEventListener("click", () => running?.abort());
  document.addEventListener("keydown", ({ key }) => key === "Escape" && running?.abort());
  byId("new-chat").addEventListener("click", () => {
    running?.abort();
    history = [];
    log.replaceChildren();
    field.focus();
  });
}

function say(content) {
  log.append(element("p.said", {}, content));
  goOn([{ role: "user", content }]);
}

async function goOn(messages) {
  withdrawOffer?.();
  withdrawOffer = null;
  history.push(...messages);
  const turn = new Turn();
  log.append(turn.view);
  log.scrollTop = log.scrollHeight;
  field.focus();

  const error = await play(turn);
  if (!turn.view.isConnected) return; // a new chat has begun
  follow();
  turn.end(error);
  if (error) return offerAnotherTry(turn);
  if (turn.message) history.push(turn.message);
  if (turn.calls.length) offerResults(turn);
}

/** Resolves to the error that ended the turn, if one did. */
async function play(turn) {
  setRunning(new AbortController());
  try {
    for await (const frame of stream("chat", requestFor(history), running.signal)) {
      follow();
      turn.add(frame);
    }
  } catch (error) {
    if (!running.signal.aborted) return error;
  } finally {
    setRunning(null);
  }
}

function setRunning(controller) {
  running = controller;
  if (document.activeElement === byId("stop")) field.focus();
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

function offerResults(turn) {
  withdrawOffer = askForResults(turn.calls, goOn);
  const isIdle = document.activeElement === field && !field.value;
  if (isIdle) requestAnimationFrame(() => turn.view.querySelector("textarea")?.focus()); // after `follow`
}

function offerAnotherTry(turn) {
  const button = turn.view.appendChild(element("button", {}, "Try again"));
  withdrawOffer = () => button.remove();
  button.addEventListener("click", () => {
    turn.view.remove();
    goOn([]);
  });
}

/** Call before a change: the log's end stays in view unless the user has left it. */
function follow() {
  if (isFollowing) return; // measuring for every token would lay the page out each time
  isFollowing = true;
  const wasAtTheEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_THE_END_PX;
  requestAnimationFrame(() => {
    isFollowing = false;
    if (wasAtTheEnd) log.scrollTop = log.scrollHeight;
  });
}
