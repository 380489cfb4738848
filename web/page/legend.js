// The table of a segmentation's labels, with their colours, names and volumes.

import { made } from "./section.js";

export class Legend {
  #element;
  #rows = [];

  constructor(element) {
    this.#element = element;
  }

  /** `result` is Python's, or null. An ONNX file names no labels, so the visitor may: `names`. */
  show(result, names) {
    const given = ([label]) => names[label - 1]?.trim() || `label ${label}`;
    const rows = (result?.rows ?? []).map((row) => ({
      ...row,
      name: row.name || given(row.labels),
    }));
    this.#rows = result?.repeatsColours ? [] : rows;
    this.#element.hidden = !result;
    this.#element.querySelector(".notes").textContent = result?.notes.join(" ") ?? "";
    const swatch = (number) =>
      made("span", {
        className: "swatch",
        style: `background: rgb(${result.colours[number - 1]})`,
      });
    const body = this.#element.querySelector("tbody");
    body.replaceChildren();
    for (const { labels, numbers, name, count, size } of rows) {
      const row = Object.assign(body.insertRow(), { title: `Label ${labels.join(" and ")}` });
      row.insertCell().append(...numbers.map(swatch), made("bdi", { textContent: name }));
      row.insertCell().append(size ?? "", made("small", { textContent: count }));
    }
  }

  /** Of the label that has this colour. Regions overlap, so it may have several. */
  nameOf(number) {
    const rows = this.#rows.filter((row) => row.numbers.includes(number));
    return rows.map((row) => row.name).join(" and ");
  }
}
