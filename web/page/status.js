// The bar at the foot of the screen, which says what Python is doing.

const bar = document.getElementById("status");
const [progress, button] = ["progress", "button"].map((name) => bar.querySelector(name));
const [words, steps] = ["#status-text", ".steps"].map((name) => bar.querySelector(name));
let neighbour = null;

/** `action` is the text of a button, and what it does. */
export function show(text, { action = null, isError = false } = {}) {
  bar.hidden = false;
  bar.classList.toggle("is-error", isError);
  [words.textContent, steps.textContent] = [text, ""];
  progress.hidden = isError;
  progress.removeAttribute("value");
  if (!action) giveBackFocus();
  button.hidden = !action;
  [button.textContent, button.onclick] = action ?? ["", null];
}

export function count(done, total, timeLeft) {
  Object.assign(progress, { max: total, value: done });
  steps.textContent = `${done} of ${total}${timeLeft && `, ${timeLeft} left`}`;
}

/** It stays where it is on the screen, but Tab reaches it next after `element`. */
export function follow(element) {
  if (element === neighbour) return;
  giveBackFocus();
  (neighbour = element).parentElement.after(bar);
}

export function hide() {
  giveBackFocus();
  bar.hidden = true;
}

function giveBackFocus() {
  if (bar.contains(document.activeElement)) neighbour?.focus({ preventScroll: true });
}
