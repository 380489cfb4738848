// The buttons that save a segmentation's files. Labels take long, so unsaved ones are kept.

import { made, save } from "./section.js";

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

/** The files of one run: those that its command names, labels first, and then other forms. */
class Run {
  time = new Date();
  #unsaved;

  constructor({ files, wanted }, command) {
    this.command = command;
    this.files = files.map(({ name, contents }) => new File([contents], name));
    this.#unsaved = new Set(this.files.slice(0, wanted));
  }

  get isSaved() {
    return this.#unsaved.size === 0;
  }

  save(file) {
    save(file.name, file);
    this.#unsaved.delete(file);
    if (file.name.endsWith(".seg.nrrd")) this.#unsaved.delete(this.files[0]);
  }
}

export class Saves {
  #part;
  #current = null;
  #earlier = [];

  constructor(section) {
    this.#part = (name) => section.part(name);
    this.#part("save").onclick = () => this.#current.save(this.#current.files[0]);
  }

  get areAllSaved() {
    return [this.#current, ...this.#earlier].every((run) => !run || run.isSaved);
  }

  /** Takes the files of Python's reply. They replace only those that the same `command` gave. */
  offer(reply, command) {
    if (command !== this.#current?.command) this.setAside();
    this.#current = new Run(reply, command);
    this.#show();
  }

  /** For a new model, scan or setting, whose labels these are not. */
  setAside() {
    this.#earlier = [this.#current, ...this.#earlier].filter((run) => run && !run.isSaved);
    this.#current = null;
    this.#show();
  }

  #show() {
    const buttons = (run, more = "") =>
      run.files.map((file) =>
        made("button", { textContent: `Save ${file.name}${more}`, onclick: () => run.save(file) }),
      );
    const current = this.#current;
    this.#part("save").disabled = !current;
    this.#part("save").textContent = `Save ${current?.files[0].name ?? "the labels"}`;
    this.#part("other-files").replaceChildren(...(current ? buttons(current).slice(1) : []));
    this.#part("earlier").hidden = !this.#earlier.length;
    this.#part("earlier-files").replaceChildren(
      ...this.#earlier.flatMap((run) => buttons(run, `, of ${TIME_FORMAT.format(run.time)}`)),
    );
  }
}
