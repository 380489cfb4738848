// What the page's sections share: files that go in, work that takes turns, and files that come out.

import { titleOf } from "./names.js";
import { filesOfDrop, filesOfInput } from "./picking.js";

/** A subclass has `update()`, which does all that is due, and `drop(files, target)`. */
export class Section {
  #python;
  #work = null;
  #isStale = false;

  constructor(element, python) {
    this.element = element;
    this.#python = python;
    const isOfFiles = (event) => event.dataTransfer.types.includes("Files");
    // While capturing, or the viewer and the editor would take the files for themselves.
    const listen = (type, listener) =>
      element.addEventListener(type, (event) => isOfFiles(event) && listener(event), true);
    listen("dragover", () => element.classList.add("is-target"));
    listen("dragleave", () => element.classList.remove("is-target"));
    listen("drop", (event) => {
      event.preventDefault();
      event.stopPropagation();
      element.classList.remove("is-target");
      this.receive(event);
    });
  }

  async receive({ dataTransfer, target }) {
    const listing = filesOfDrop(dataTransfer);
    const complain = (message) => this.complain(this.part("of-file"), message);
    const files = await listing.catch(() => complain("The browser could not read that folder."));
    if (files?.length) this.drop(files, target);
    else if (files) complain("There are no files in that.");
  }

  get stops() {
    return this.#python.stops;
  }

  part(name) {
    return this.element.querySelector(`.${name}`);
  }

  /** Changes during the work lead to one more update, not to a backlog. */
  refresh() {
    this.#isStale = true;
    return (this.#work ??= this.#updateWhileStale());
  }

  async #updateWhileStale() {
    this.element.ariaBusy = "true";
    await null; // for all the changes of one event, such as the two files of a drop
    try {
      while (this.#isStale) {
        this.#isStale = false;
        await this.update();
      }
    } finally {
      this.element.ariaBusy = "false";
      this.#work = null;
    }
  }

  ask(request, argument, text, options = {}) {
    return this.#python.ask(request, argument, { text, control: this.part("run"), ...options });
  }

  /** Like `ask`, and shows what is printed as it comes, and any error. */
  async run(request, argument, text, options = {}) {
    const printed = this.part("printed");
    printed.textContent = "";
    this.complain(this.part("of-run"));
    const onPrint = (more) => printed.append(more);
    const reply = await this.ask(request, argument, text, { onPrint, isRun: true, ...options });
    this.showError(reply);
    this.element.classList.toggle("is-outdated", Boolean(reply.error));
    return reply;
  }

  showError({ error }) {
    this.complain(this.part("of-run"), error);
  }

  /** Each message stands beside its cause, and stays until that changes. */
  complain(place, message = "") {
    if (place.textContent === message) return;
    place.textContent = message;
    if (message) this.bringIntoView(place);
  }

  /** Unless the visitor has gone on to another section. */
  bringIntoView(place) {
    if (this.element.contains(document.activeElement)) place.scrollIntoView({ block: "nearest" });
  }
}

/** The files of one input. Those that can't be used leave the last ones in place. */
export class Source {
  #section;
  #part;
  #offered = null;

  files = [];
  id = 0;

  /** `offer` takes the files that are picked. */
  constructor(section, kind, offer) {
    this.#section = section;
    this.#part = (name) => section.part(kind).querySelector(`.${name}`);
    for (const input of section.part(kind).querySelectorAll("[type=file]")) {
      input.onchange = () => {
        if (input.files.length) offer(filesOfInput(input));
        input.value = "";
      };
    }
  }

  get offered() {
    return this.#offered;
  }

  /** Files with a `fault` are refused at once. */
  offer(files, fault) {
    this.#complain(fault);
    if (fault) return;
    this.#offered = files;
    this.#section.refresh();
  }

  /** Has Python read what was offered, with `more` arguments. `builtIn` names no files at all. */
  async load(request, { builtIn, ...more } = {}) {
    const files = this.#offered;
    const name = titleOf(files) || builtIn;
    const argument = { id: this.id + 1, files, ...more };
    const reply = await this.#section.ask(request, argument, `Reading ${name}…`);
    if (this.#offered === files) this.#offered = null;
    const message = reply.isStopped ? `Stopped reading ${name}.` : reply.error;
    this.#complain(message, files === this.files);
    if (!reply.error) {
      [this.files, this.id] = [files, this.id + 1];
      this.#part("name").textContent = name;
      this.describe(reply.about);
      this.#part("warnings").textContent = reply.warnings?.join(" ") ?? "";
    }
    return reply;
  }

  /** Keeps these earlier files too. */
  add(files) {
    this.files = [...files, ...this.files];
    this.#part("name").textContent = titleOf(this.files);
  }

  describe(text = "") {
    this.#part("about").textContent = text;
  }

  /** Takes back a `fault` that has passed, if it is the one shown. */
  withdraw(fault) {
    if (this.#part("of-file").textContent.startsWith(fault)) this.#complain();
  }

  #complain(message, isOfSame = false) {
    const kept =
      this.files.length && !isOfSame ? ` Still open: ${this.#part("name").textContent}.` : "";
    this.#section.complain(this.#part("of-file"), message && message + kept);
  }
}

export const made = (tag, properties) => Object.assign(document.createElement(tag), properties);

export function save(name, blob) {
  const link = made("a", { download: name, href: URL.createObjectURL(blob) });
  link.click();
  // The browser may ask where to put it first.
  setTimeout(() => URL.revokeObjectURL(link.href), 600_000);
}

/** For the files that the page fetches itself. */
export async function fetchFile(path) {
  const name = path.split("/").at(-1);
  try {
    const response = await fetch(path, { signal: AbortSignal.timeout(60_000) });
    if (response.ok) return new File([await response.blob()], name);
  } catch {
    // The cause is the network's, whatever the browser calls it.
  }
  throw new Error(`${name} could not be loaded. Try again.`);
}
