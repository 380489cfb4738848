// The scan with its labels over it, beside their table.

import { Legend } from "./legend.js";
import { Viewer } from "./viewer.js";

export class Findings {
  #stage;
  #menu;
  #viewer;
  #legend;
  #channels = [];
  #overlay = null;

  constructor(section) {
    [this.#stage, this.#menu] = [section.part("stage"), section.part("channel")];
    this.#viewer = new Viewer(section.part("viewer"));
    this.#legend = new Legend(section.part("legend"), {
      onPick: (voxel) => {
        this.#viewer.goTo(voxel);
        section.bringIntoView(section.part("screen"));
      },
      onStyle: (style) => this.#viewer.restyle(style),
    });
    this.#menu.oninput = () => this.#draw();
  }

  /** `channels` each have a `title` and a `view`. `result` is Python's, or null. */
  show(channels, result) {
    this.#overlay = result?.overlay;
    const own = this.#overlay?.channels?.map((view, at) => ({ title: at + 1, view })) ?? channels;
    if (own !== this.#channels) this.#menu.replaceChildren(...own.map((x) => new Option(x.title)));
    this.#channels = own;
    this.#menu.parentElement.hidden = own.length < 2;
    this.#stage.hidden = !own.length;
    this.list(result);
    this.#draw();
    const [largest] = this.#overlay?.places ?? [];
    if (largest) this.#viewer.goTo(largest.voxel);
  }

  /** Shows the table again, as when the labels have new names. */
  list(result) {
    this.#legend.show(result);
    this.#viewer.describePlace();
  }

  #draw() {
    const nameOf = (number) => this.#legend.nameOf(number);
    const labels = this.#overlay && { ...this.#overlay, ...this.#legend.style, nameOf };
    if (this.#channels.length)
      this.#viewer.show(this.#channels[this.#menu.selectedIndex].view, labels);
  }
}
