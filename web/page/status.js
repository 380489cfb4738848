// A bar at the foot of the screen, which says what one Python is doing.

export class Status {
  #bar;
  #part;
  #neighbour = null;

  constructor(bar) {
    this.#bar = bar;
    this.#part = (selector) => bar.querySelector(selector);
  }

  /** `action` is the text of a button, and what it does. */
  show(text, { action = null, isError = false } = {}) {
    const [progress, button] = ["progress", "button"].map(this.#part);
    this.#bar.hidden = false;
    this.#bar.classList.toggle("is-error", isError);
    this.#part("[role=status]").textContent = text;
    this.#part(".steps").textContent = "";
    progress.hidden = isError;
    progress.removeAttribute("value");
    if (!action) this.#giveBackFocus();
    button.hidden = !action;
    [button.textContent, button.onclick] = action ?? ["", null];
  }

  count(done, total, timeLeft) {
    Object.assign(this.#part("progress"), { max: total, value: done });
    const percent = Math.floor((100 * done) / total);
    this.#part(".steps").textContent = `${percent}%${timeLeft && `, ${timeLeft} left`}`;
  }

  /** The bar stays where it is on the screen, but Tab reaches it next after `element`'s row. */
  follow(element) {
    if (element === this.#neighbour) return;
    this.#giveBackFocus();
    (this.#neighbour = element).parentElement.after(this.#bar);
  }

  hide() {
    this.#giveBackFocus();
    this.#bar.hidden = true;
  }

  #giveBackFocus() {
    if (this.#bar.contains(document.activeElement)) this.#neighbour?.focus({ preventScroll: true });
  }
}
