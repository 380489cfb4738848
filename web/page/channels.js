// Which of a scan's files is which channel. A guess would give labels that only look right.

import { stemOf } from "./names.js";
import { made } from "./section.js";

/** As nnU-Net numbers them: case_0000.nii.gz is the first. */
const numberOf = (file) => stemOf(file).match(/_(\d{4})$/)?.[1];
const caseOf = (file) => stemOf(file).replace(/_\d{4}$/, "");

export class Channels {
  #element;
  #files = [];

  constructor(element) {
    this.#element = element;
  }

  /** Asks, unless the files' names say. `names` are the model's for its channels, if it has any. */
  ask(files, names = []) {
    const cases = [...new Set(files.filter(numberOf).map(caseOf))];
    const numbers = new Set(files.map(numberOf).filter(Boolean));
    const isClear = files.length === 1 || (cases.length === 1 && numbers.size === files.length);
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
    if (cases.length > 1) {
      const question = `Are ${cases.join(" and ")} one case? If so, choose each channel's file.`;
      this.#element.prepend(made("p", { className: "error wide", textContent: question }));
    }
  }

  /** In the model's order. Null, until each channel has a file of its own. */
  get files() {
    const chosen = [...this.#element.querySelectorAll("select")].map((menu) => menu.value);
    if (!chosen.length) return this.#files.length ? this.#files : null;
    const isWhole = new Set(chosen.filter(Boolean)).size === chosen.length;
    return isWhole ? chosen.map((index) => this.#files[index]) : null;
  }
}
