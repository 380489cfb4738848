// The buttons that save a segmentation's files. Labels take long, so unsaved ones are kept.

import { stemOf } from "./names.js";
import { made, save } from "./section.js";

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

const isSegments = (file) => file.name.endsWith(".seg.nrrd");

/** The files of one run: those that its command names, labels first, and then other forms. */
class Run {
  time = new Date();
  #unsaved;
  #wanted;

  constructor({ files, wanted }, command) {
    this.command = command;
    this.files = files.map(({ name, contents }) => new File([contents], name));
    this.#wanted = this.files.slice(0, wanted);
    const others = this.files.slice(wanted).filter((file) => !isSegments(file));
    this.#unsaved = new Set([...this.#wanted, ...others]);
  }

  /** Whether the files that its command names are saved. */
  get isSaved() {
    return !this.#wanted.some((file) => this.#unsaved.has(file));
  }

  /** Whether its table is too. */
  get isDone() {
    return this.#unsaved.size === 0;
  }

  save(file) {
    save(file.name, file);
    this.#unsaved.delete(file);
    if (isSegments(file)) this.#unsaved.delete(this.files[0]);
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
    this.#earlier = [this.#current, ...this.#earlier].filter((run) => run && !run.isDone);
    this.#current = null;
    this.#show();
  }

  #show() {
    const run = this.#current;
    const button = (file) =>
      made("button", { textContent: `Save ${file.name}`, onclick: () => run.save(file) });
    this.#part("save").disabled = !run;
    this.#part("save").textContent = `Save ${run?.files[0].name ?? "the labels"}`;
    this.#part("other-files").replaceChildren(...(run?.files.slice(1).map(button) ?? []));
    this.#part("earlier").hidden = !this.#earlier.length;
    this.#part("earlier-runs").replaceChildren(...this.#earlier.map((each) => this.#rowFor(each)));
  }

  #rowFor(run) {
    const [row, stem] = [made("p", { className: "row", title: run.command }), stemOf(run.files[0])];
    const button = (file) => {
      const textContent = `Save ${file.name.replace(stem, () => "")}`;
      return made("button", { textContent, onclick: () => run.save(file) });
    };
    const discard = () => {
      this.#earlier = this.#earlier.filter((each) => each !== run);
      this.#part("run").focus({ preventScroll: true });
      this.#show();
    };
    row.append(made("bdi", { textContent: `${stem}, ${TIME_FORMAT.format(run.time)}` }));
    row.append(
      ...run.files.map(button),
      made("button", { textContent: "Discard", onclick: discard }),
    );
    return row;
  }
}
