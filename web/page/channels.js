// Which of a scan's files is which channel. A guess would give labels that only look right.

import { stemOf } from "./names.js";
import { made } from "./section.js";

/** As nnU-Net numbers them: case_0000.nii.gz is the first. */
const numberOf = (file) => stemOf(file).match(/_(\d{4})$/)?.[1];

export class Channels {
  #element;
  #files = [];

  constructor(element) {
    this.#element = element;
  }

  /** Asks, unless the files' names say. `names` are the model's for its channels, if it has any. */
  ask(files, names = []) {
    const isClear = files.length === 1 || files.every(numberOf);
    this.#files = files.toSorted((a, b) => (isClear ? numberOf(a) - numberOf(b) : 0));
    const menuFor = (_, channel) => {
      const menu = made("select");
      const options = files.map((file, index) => new Option(file.name, index));
      menu.append(new Option("Choose its file", ""), ...options);
      const label = made("label", { className: "wide", textContent: `Channel ${channel + 1} ` });
      label.append(made("bdi", { textContent: names[channel] ?? "" }), menu);
      return label;
    };
    this.#element.replaceChildren(...(isClear ? [] : files.map(menuFor)));
  }

  /** In the model's order. Null, until each channel has a file of its own. */
  get files() {
    const chosen = [...this.#element.querySelectorAll("select")].map((menu) => menu.value);
    if (!chosen.length) return this.#files;
    const isWhole = new Set(chosen.filter(Boolean)).size === chosen.length;
    return isWhole ? chosen.map((index) => this.#files[index]) : null;
  }
}
