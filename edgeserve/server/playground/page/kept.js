// Text that outlasts a reload, for as long as the tab is open.

const PREFIX = "edgeserve.v1.";
const storage = available();

function available() {
  try {
    return sessionStorage;
  } catch {
    return null; // the browser blocks storage
  }
}

/** Give `field` the value that it had, and remember its changes. */
export function keep(field) {
  field.value = storage?.getItem(PREFIX + field.id) ?? field.value;
  field.addEventListener("input", () => storage?.setItem(PREFIX + field.id, field.value));
}
