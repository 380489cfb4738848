// The table of a segmentation's labels, by which each can be found, shown and hidden.

import { made } from "./section.js";

// A shorter list needs no search.
const LEAST_SEARCHED = 9;

// Three digits, but whole numbers are never rounded.
const NUMBER = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
const wordsOf = (text) => text.toLowerCase().split(/[\s_]+/);

export class Legend {
  #part;
  #rows = [];
  #overlay = null;
  #hidden = new Set();
  #listeners;

  /** `onPick` gets the voxel of a label that is clicked, and `onStyle` any new `style`. */
  constructor(element, listeners) {
    this.#part = (selector) => element.querySelector(selector);
    [this.element, this.#listeners] = [element, listeners];
    this.#part(".search").oninput = () => this.#search();
    this.#part(".style").oninput = () => this.#restyle();
    this.#part(".all").onchange = ({ target }) =>
      this.#setShown(
        this.#rows.filter((row) => !row.element.hidden),
        target.checked,
      );
  }

  /** How the viewer is to draw the labels. `hidden` has the numbers of their colours. */
  get style() {
    const isOutlined = this.#part(".outlined").checked;
    return { hidden: this.#hidden, isOutlined, opacity: this.#part(".opacity").valueAsNumber };
  }

  /** `result` is Python's, or null. What was hidden stays so while its overlay is the same. */
  show(result) {
    if (result?.overlay !== this.#overlay) {
      this.#hidden = new Set();
      this.#part(".search").value = "";
    }
    this.#overlay = result?.overlay;
    this.#rows = (result?.rows ?? []).map((row) => this.#rowFor(row));
    const undrawn = "The labels have another shape than the scan, so they are not drawn.";
    const notes = result
      ? [...result.warnings, ...result.notes, result.overlay ? "" : undrawn]
      : [];
    this.element.hidden = !result;
    this.#part(".notes").textContent = notes.join(" ").trim();
    this.#part(".search").parentElement.hidden = this.#rows.length < LEAST_SEARCHED;
    this.#part("tbody").replaceChildren(...this.#rows.map((row) => row.element));
    this.#search();
  }

  /** Of the label that has this colour. Regions overlap, so it may have several. */
  nameOf(number) {
    const rows = this.#rows.filter((row) => row.numbers.includes(number));
    return rows.map((row) => row.name).join(" and ");
  }

  #rowFor({ labels, name, count, size, unit, mean, std }) {
    const { labels: drawn, colours, places = [] } = this.#overlay ?? {};
    const numbers = drawn ? labels.map((label) => drawn.indexOf(label) + 1).filter(Boolean) : [];
    const place = places.find(({ number }) => numbers.includes(number));
    const element = made("tr", { title: `Label ${labels.join(" and ")}` });
    const box = made("input", { type: "checkbox", ariaLabel: `Show ${name}`, disabled: !place });
    const row = { element, box, name, numbers };
    box.onchange = () => this.#setShown([row], box.checked);
    const swatch = (number) =>
      made("span", { className: "swatch", style: `background: rgb(${colours[number - 1]})` });
    const button = made("button", { disabled: !place });
    const text = made("bdi");
    text.append(...name.split(/(?<=_)/).flatMap((part) => [part, made("wbr")]));
    button.append(...numbers.map(swatch), text);
    button.onclick = () => {
      if (!box.checked) this.#setShown([row], true);
      this.#listeners.onPick(place.voxel);
    };
    const small = (textContent) => made("small", { textContent });
    element.insertCell().append(box);
    element.insertCell().append(button);
    element.insertCell().append(size ? `${NUMBER.format(size)} ${unit}` : "", small(count));
    const values = mean == null ? [] : [NUMBER.format(mean), small(`± ${NUMBER.format(std)}`)];
    element.insertCell().append(...values);
    return row;
  }

  #search() {
    const words = wordsOf(this.#part(".search").value);
    for (const { element, name } of this.#rows) {
      element.hidden = !words.every((word) => name.toLowerCase().includes(word));
    }
    const isEmpty = this.#rows.length && this.#rows.every((row) => row.element.hidden);
    this.#part(".unmatched").hidden = !isEmpty;
    this.#tick();
  }

  #setShown(rows, isShown) {
    for (const number of rows.flatMap((row) => row.numbers)) {
      this.#hidden[isShown ? "delete" : "add"](number);
    }
    this.#tick();
    this.#restyle();
  }

  #tick() {
    for (const { box, numbers } of this.#rows) {
      box.checked = numbers.some((number) => !this.#hidden.has(number));
    }
    const ticks = new Set(this.#rows.filter((x) => !x.element.hidden).map((x) => x.box.checked));
    Object.assign(this.#part(".all"), {
      checked: !ticks.has(false),
      indeterminate: ticks.size > 1,
    });
  }

  #restyle() {
    this.#part(".opacity").disabled = this.style.isOutlined;
    this.#listeners.onStyle(this.style);
  }
}
