// The buttons that save what a segmentation wrote. Labels take long, so unsaved ones are kept.

import { made, save } from "./section.js";

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

export class Saves {
  #part;
  #command = null;
  #current = [];
  #earlier = [];
  #saved = new WeakSet();

  constructor(section) {
    this.#part = (name) => section.part(name);
    this.#part("save").onclick = () => this.#save(this.#current[0]);
  }

  get areAllSaved() {
    return [...this.#current, ...this.#earlier].every((file) => this.#saved.has(file));
  }

  /** The labels come first. They replace only those that the same `command` gave. */
  offer(files, command) {
    if (command !== this.#command) this.setAside();
    [this.#current, this.#command] = [files, command];
    this.#show();
  }

  /** For a new model, scan or setting, whose labels these are not. */
  setAside() {
    this.#earlier = [...this.#current, ...this.#earlier].filter((file) => !this.#saved.has(file));
    this.#current = [];
    this.#show();
  }

  #save(file) {
    save(file.name, file);
    this.#saved.add(file);
  }

  #show() {
    const button = (file, more = "") =>
      made("button", { textContent: `Save ${file.name}${more}`, onclick: () => this.#save(file) });
    const [labels, ...others] = this.#current;
    this.#part("save").disabled = !labels;
    this.#part("save").textContent = `Save ${labels?.name ?? "the labels"}`;
    this.#part("other-files").replaceChildren(...others.map((file) => button(file)));
    this.#part("earlier").hidden = !this.#earlier.length;
    this.#part("earlier-files").replaceChildren(
      ...this.#earlier.map((file) => button(file, `, of ${TIME_FORMAT.format(file.lastModified)}`)),
    );
  }
}
