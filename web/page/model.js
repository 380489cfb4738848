// The model that is open: what it says of itself, and the settings that it needs.

import { Source } from "./section.js";
import { Tasks } from "./tasks.js";

const MAX_LABELS_NAMED = 8;
const LIST = new Intl.ListFormat("en-GB");

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const millimetres = (spacing) => `${spacing.map((n) => Number(n.toPrecision(3))).join(" × ")} mm`;

function named(labels) {
  const more = labels.length - MAX_LABELS_NAMED;
  const shown = more > 1 ? [...labels.slice(0, MAX_LABELS_NAMED), `${more} more`] : labels;
  return `${counted(labels.length, "label")}: ${LIST.format(shown)}`;
}

function aboutNnunet({ channels, labels, spacing }) {
  const at = spacing ? `, at ${millimetres(spacing)}` : "";
  if (!channels) return "An nnU-Net.";
  return `An nnU-Net that takes ${LIST.format(channels)}${at}. It finds ${named(labels)}.`;
}

function aboutOnnx({ rank, channels, labels, shapes: [src, dst] }) {
  if (!channels) return `A network that takes ${src}, and gives ${dst}.`;
  const finds = labels ? `, and finds ${counted(labels, "label")}` : "";
  const takes = `A ${rank}D network that takes ${counted(channels, "channel")}${finds}.`;
  return `${takes} Its file gives no spacing or scaling, so say below how it was trained.`;
}

export class Model {
  #part;
  #tasks;
  #found = null;

  /** `onChange(control)` is called when a setting changes, and `pick` with picked files. */
  constructor(section, { pick, onChange }) {
    this.#part = (name) => section.part(name);
    this.source = new Source(section, "model", pick);
    const change = (control) => {
      this.#show();
      onChange(control);
    };
    this.#tasks = new Tasks(this.#part("tasks"), () => change(this.#part("task")));
    this.#part("settings").oninput = ({ target }) => change(target);
    this.#show();
  }

  /** What Python found, with the `id` and `files` to load it again and any `task`. Or null. */
  get found() {
    const { id, files } = this.source;
    return this.#found && { ...this.#found, id, files, task: this.#tasks.chosen };
  }

  /** The name of each channel that it takes, which may be "". Null if their number is unknown. */
  get channels() {
    const { kind, channels } = this.#found ?? {};
    if (kind === "totalsegmentator") return [this.#tasks.chosen.modality];
    return this.#nnunet?.channels ?? (channels ? Array(channels).fill("") : null);
  }

  get #nnunet() {
    return this.#found?.models?.[this.#part("folder").selectedIndex];
  }

  /** The `error` in a setting that is not what its `control` asks for, if there is one. */
  get fault() {
    const { rank } = this.#found;
    const sizes = this.setting("window").match(/\d+/g)?.length ?? 1;
    if (rank && ![1, rank].includes(sizes)) {
      return { error: `Enter one size for the window, or ${rank}.`, control: "window" };
    }
    const input = this.#part("settings label:not([hidden]) :invalid");
    return input && { error: input.title, control: input.className };
  }

  setting(name) {
    return this.#part(`settings .${name}`).value.trim();
  }

  /** Reads what was offered, and returns any error. It then has the `known` settings and text. */
  async load(known = {}) {
    const earlier = this.#found?.datasets && this.found;
    const reply = await this.source.load("model.load");
    if (reply.error) return reply.error;
    if (earlier && reply.datasets) {
      // A task needs several zips, which may come one at a time.
      const names = new Set(this.source.files.map((file) => file.name));
      this.source.add(earlier.files.filter((file) => !names.has(file.name)));
      reply.datasets = [...new Set([...earlier.datasets, ...reply.datasets])];
    }
    this.#found = null;
    const error = await this.#tasks.have(reply.datasets ?? []).catch((error) => error.message);
    if (error) this.source.offer([], error);
    else this.#found = { ...reply, about: known.about };
    this.#part("settings").reset(); // The settings of one model would be silently wrong for the next.
    // A model of a fixed size takes any scan in windows of that size.
    const settings = { window: reply.window?.join(",") ?? "", ...known.settings };
    for (const name in settings) this.#part(`settings .${name}`).value = settings[name];
    const folders = (reply.models ?? []).map(({ path }) => new Option(path, path));
    this.#part("folder").replaceChildren(...folders);
    this.#show();
    return error;
  }

  #show() {
    const [found, nnunet] = [this.#found, this.#nnunet];
    const applies = {
      "for-onnx": found?.kind === "onnx",
      "for-axes": found?.kind === "onnx" || Boolean(nnunet?.needsAxes),
      "for-any-size": !found?.window?.length,
      "for-range": this.setting("scale") === "range",
      "for-threshold": found?.labelling === "threshold",
      "for-several": found?.models?.length > 1,
      "for-folds": nnunet?.folds > 1,
      "for-mirroring": Boolean(nnunet?.mirrors),
    };
    this.#part("settings").hidden = !found;
    for (const label of this.#part("settings").querySelectorAll("label")) {
      label.hidden = [...label.classList].some((name) => applies[name] === false);
    }
    // What was set for another of several models must not act unseen.
    if (!applies["for-folds"]) this.#part("folds").value = "";
    if (!applies["for-axes"]) this.#part("orient").value = "";
    if (found) this.source.describe(found.about ?? this.#about());
  }

  #about() {
    if (this.#found.kind === "onnx") return aboutOnnx(this.#found);
    if (this.#found.kind === "nnunet") return aboutNnunet(this.#nnunet);
    const { name, modality, spacing, labels } = this.#tasks.chosen;
    const at = spacing ? `, at ${millimetres(spacing)}` : "";
    return `TotalSegmentator's task ${name} takes ${modality}${at}. It finds ${named(labels)}.`;
  }
}
