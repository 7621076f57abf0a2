// The API key, and the dialog that asks for it.

import { byId } from "./dom.js";
import { keep } from "./kept.js";

const dialog = byId("key-dialog");
const field = byId("key");
keep(field);

export const authorization = () => (field.validity.valid ? { Authorization: `Bearer ${field.value}` } : {});

export function askForKey() {
  if (!dialog.open) {
    byId("key-problem").textContent = field.value ? "The server refused that key." : "";
    dialog.showModal();
    field.select();
  }
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}
