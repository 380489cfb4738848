// The scan that is open: its files or its DICOM series, and which file is which channel.

import { Channels } from "./channels.js";
import { itemOf, nameOf, stemOf, whyNoVolume } from "./names.js";
import { Source } from "./section.js";

const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });

export class Scan {
  #menu;
  #channels;
  #found = null;
  // Of DICOM that is offered, and of that which is open: a number for its files, and the series.
  #offeredDicom = null;
  #dicom = null;
  #listings = 0;

  /** `onChange` is called when a channel gets a file, and `pick` with picked files. */
  constructor(section, { pick, onChange }) {
    this.source = new Source(section, "scan", pick);
    this.#channels = new Channels(section.part("channels"));
    section.part("channels").oninput = onChange;
    this.#menu = section.part("series");
    this.#menu.oninput = () => {
      this.#offeredDicom = { ...this.#dicom, chosen: Number(this.#menu.value) };
      this.source.offer(this.source.files);
    };
  }

  /** The `title` and `view` of each channel. There are none until a series is chosen. */
  get views() {
    return this.#found?.channels ?? [];
  }

  /** What Python needs to read it again. */
  get request() {
    return { id: this.source.id, files: this.source.files, dicom: this.#dicom };
  }

  /** Its `inputs`, `stem` and `series`, as a command has them. Null while one is left to choose. */
  get words() {
    if (!this.views.length) return null;
    if (!this.#dicom) {
      const files = this.#channels.files;
      return files && { inputs: files.map(nameOf), stem: stemOf(files[0]), series: "" };
    }
    const { input, series, chosen } = this.#found;
    const key = series.length > 1 ? series[chosen].key : "";
    const stem = input.replace(/\.(zip|dcm|ima)$/i, "");
    return { inputs: [input], stem: key && key.length < 8 ? `${stem}_${key}` : stem, series: key };
  }

  /** Whether it is of several DICOM files or folders, which are read as one folder, "dicom". */
  get isGathered() {
    return Boolean(this.#dicom?.isGathered);
  }

  set isLocked(isLocked) {
    this.#menu.disabled = isLocked;
  }

  /** Returns why the files are refused at once, if they are. */
  offer(files, isDicom) {
    const why = !isDicom && whyNoVolume(files);
    const fault = why ? `That is no DICOM, and ${why}` : undefined;
    const isGathered = new Set(files.map(itemOf)).size > 1;
    if (!fault) this.#offeredDicom = isDicom ? { listing: ++this.#listings, isGathered } : null;
    this.source.offer(files.toSorted(byName), fault);
    return fault;
  }

  /** Reads what was offered, and returns any error that has left the last scan open. */
  async load() {
    const dicom = this.#offeredDicom;
    const reply = await this.source.load("scan.load", { dicom });
    if (!reply.error)
      [this.#found, this.#dicom] = [reply, dicom && { ...dicom, chosen: reply.chosen }];
    // A series that fails stays chosen, so that the arrow keys get past it, and none is open.
    const hasFailed = reply.error && dicom?.chosen !== undefined && !reply.isStopped;
    if (hasFailed) this.#close(dicom.chosen);
    const { series = [], chosen } = this.#found ?? {};
    const option = (text, value, disabled) => Object.assign(new Option(text, value), { disabled });
    const options = series.map(({ title, isReadable }, at) => option(title, at, !isReadable));
    this.#menu.replaceChildren(option("Choose one", "", true), ...options);
    this.#menu.value = chosen ?? "";
    this.#menu.parentElement.hidden = series.length < 2;
    return hasFailed ? null : reply.error;
  }

  #close(chosen) {
    this.#found = { ...this.#found, chosen, channels: [] };
    this.source.describe();
  }

  /** Asks which file is which of the channels with these `names`, unless that is clear. */
  askForChannels(names) {
    const files = this.#dicom || this.whyUnfit(names) ? [] : this.source.files;
    this.#channels.ask(files, names ?? []);
  }

  /** Returns why its files cannot be the channels with these `names`, if they cannot. */
  whyUnfit(names) {
    const count = this.#dicom ? 1 : this.source.files.length;
    const takes = names?.length > 1 ? `${names.length} channels` : "one channel";
    if (this.#dicom && this.views.length === 1 && names?.length > 1) {
      return `The model takes ${takes}, and a series is one. Open a NIfTI file for each.`;
    }
    if (!names || count <= names.length) return null;
    return `The model takes ${takes}, and there are ${count} files. Open one for each channel.`;
  }
}
