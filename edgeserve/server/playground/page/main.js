// Starts each part of the page.

import { startChat } from "./chat.js";
import { byId } from "./dom.js";
import { watchTools } from "./enforcement.js";
import { showMemory } from "./memory.js";
import { watchRequests } from "./requests.js";
import { ask } from "./server.js";
import { startTabs } from "./tabs.js";
import { number } from "./wording.js";

startTabs(watchRequests);
startChat();
try {
  const { model, dialect, capacity, memory } = await ask("server");
  byId("model").textContent = `${model} · ${dialect} dialect · ${number(capacity)} tokens of context`;
  showMemory(memory);
} catch (error) {
  byId("model").textContent = error.message;
}
watchTools();
