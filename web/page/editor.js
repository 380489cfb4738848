// The code of a filter. Edits outlast the settings that rewrite it, and the visit.

import * as mirror from "./vendor/codemirror.js";

// Stored in localStorage: {version, edits: [{time, code}], isOpen}, with the newest edit first.
// `isOpen` says that the editor holds that one.
const VERSION = 1;
const MAX_EDITS = 10;
const RUN_KEYS = ["Ctrl-Enter", "Meta-Enter"];
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "medium" });

export class Editor {
  #view;
  #menu;
  #key;
  #written;
  // When the edit under way began. It takes one place in the list, until the code is replaced.
  #time = null;
  #unstored = { edits: [] };

  /** `code` is what the settings stand for. */
  constructor(section, code, { run, onChange }) {
    this.#key = `wgpu-ops ${section.element.id}`;
    this.#written = code;
    const { edits, isOpen } = this.#stored();
    this.isRestored = Boolean(isOpen && edits.length);
    const shortcuts = RUN_KEYS.map((key) => ({ key, run: () => (run(), true) }));
    this.#view = new mirror.EditorView({
      doc: this.isRestored ? edits[0].code : code,
      parent: section.part("code"),
      extensions: [
        mirror.Prec.highest(mirror.keymap.of(shortcuts)),
        mirror.basicSetup,
        mirror.python(),
        mirror.oneDark,
        mirror.EditorView.contentAttributes.of({ "aria-labelledby": `${section.element.id}-code` }),
        mirror.EditorView.updateListener.of((update) => {
          if (!update.docChanged) return;
          this.#remember();
          onChange();
        }),
      ],
    });
    this.#menu = section.part("edits");
    this.#menu.onchange = () => this.#replace(this.#menu.value);
    this.#list(edits);
  }

  get code() {
    return this.#view.state.doc.toString();
  }

  rewrite(code) {
    this.#written = code;
    this.#replace(code);
  }

  #replace(code) {
    this.#time = null;
    const changes = { from: 0, to: this.#view.state.doc.length, insert: code };
    this.#view.dispatch({ changes, annotations: mirror.isolateHistory.of("full") });
  }

  #remember() {
    const { code } = this;
    let { edits } = this.#stored();
    const isOpen = code !== this.#written;
    if (isOpen) {
      const same = edits.find((edit) => edit.code === code);
      const edit = same ?? { time: (this.#time ??= Date.now()), code };
      edits = [edit, ...edits.filter(({ time }) => time !== edit.time)].slice(0, MAX_EDITS);
    }
    this.#store({ version: VERSION, edits, isOpen });
    this.#list(edits);
  }

  #list(edits) {
    const newestFirst = edits.toSorted((a, b) => b.time - a.time);
    const options = newestFirst.map(
      ({ time, code }) => new Option(`Of ${TIME_FORMAT.format(time)}`, code),
    );
    const title = Object.assign(new Option("Bring back an edit…", ""), { disabled: true });
    this.#menu.replaceChildren(title, ...options);
    // Arrow keys step on from the edit that they chose last.
    const isBrowsing = document.activeElement === this.#menu;
    this.#menu.value = isBrowsing && edits.some(({ code }) => code === this.code) ? this.code : "";
    this.#menu.hidden = !edits.length;
  }

  // A browser may forbid storage. Edits then last for the visit.

  #stored() {
    try {
      const stored = JSON.parse(localStorage[this.#key]);
      return stored.version === VERSION && !this.#unstored.version ? stored : this.#unstored;
    } catch {
      return this.#unstored;
    }
  }

  #store(state) {
    try {
      localStorage[this.#key] = JSON.stringify(state);
    } catch {
      this.#unstored = state;
    }
  }
}
