// TotalSegmentator's tasks: which zips of weights each needs, and which of those are missing.

import { fetchFile, made } from "./section.js";

const LICENCE = "It needs a licence from TotalSegmentator's makers.";

export class Tasks {
  #element;
  #menu;
  #tasks = [];
  #listing = null;
  #datasets = [];
  #isChosen = false;

  /** `onChange` is called when the visitor chooses a task. */
  constructor(element, onChange) {
    [this.#element, this.#menu] = [element, element.querySelector(".task")];
    element.ontoggle = () => this.#list().catch((error) => this.#zips(error.message));
    this.#menu.oninput = () => {
      this.#isChosen = true;
      this.#show();
      onChange();
    };
  }

  get chosen() {
    return this.#tasks[this.#menu.selectedIndex];
  }

  /** Notes the datasets that are open. Until the visitor chooses, the task is the one they fit. */
  async have(datasets) {
    this.#datasets = datasets;
    if (datasets.length) await this.#list();
    const count = (task, isOpen) =>
      Object.keys(task.zips).filter((name) => datasets.includes(name) === isOpen).length;
    if (datasets.length && !(this.#isChosen && count(this.chosen, true))) {
      const order = (a, b) => count(b, true) - count(a, true) || count(a, false) - count(b, false);
      this.#menu.selectedIndex = this.#tasks.indexOf(this.#tasks.toSorted(order)[0]);
    }
    this.#element.open = datasets.length > 0;
    this.#show();
  }

  async #list() {
    this.#listing ??= fetchFile("tasks.json").then(async (file) => {
      this.#tasks = JSON.parse(await file.text());
      const title = ({ name, speed, modality }) =>
        `${name}${speed ? `, ${speed}` : ""} (${modality})`;
      this.#menu.append(...this.#tasks.map((task) => new Option(title(task))));
      this.#show();
    });
    await this.#listing.catch((error) => {
      this.#listing = null;
      throw error;
    });
  }

  #show() {
    const item = ([name, href]) => {
      const [element, textContent] = [made("li"), `${name}.zip`];
      const link = made("a", { href, textContent, target: "_blank", rel: "noreferrer" });
      if (this.#datasets.includes(name)) element.append(`Here: ${textContent}`);
      else element.append("Missing: ", href ? link : `${textContent}. ${LICENCE}`);
      return element;
    };
    this.#zips(...Object.entries(this.chosen?.zips ?? {}).map(item));
  }

  #zips(...items) {
    this.#element.querySelector(".zips").replaceChildren(...items);
  }
}
