// The command that a segmentation's settings stand for. The page does what it says, and
// adds only the visitor's names for the labels.

/** Double quotes suit Windows too, but there a POSIX shell would still expand some characters. */
function quoted(word) {
  if (/^[\w%+=:,./-]+$/.test(word)) return word;
  return /["$`\\!]/.test(word) ? `'${word.replaceAll("'", "'\\''")}'` : `"${word}"`;
}

const option = (name, value) => value && `--${name}=${value}`;
const listed = (text) => text.replace(/[\s,×]+/g, ",");
const path = (name) => name.replace(/^-/, "./-");

// The words of each kind of model's command.
const WORDS = {
  nnunet({ models }, inputs, target, setting) {
    const folder = models.length > 1 ? setting("folder") : models[0].path.split("/")[0];
    const folds = option("folds", listed(setting("folds")));
    const options = [folds, setting("mirror"), option("orient", setting("orient"))];
    return ["segment", path(folder), ...inputs, "-o", target, ...options];
  },

  onnx({ path: file, output, labelling }, inputs, target, setting) {
    const range = setting("range").replace(/\s/g, "").replaceAll("−", "-");
    const threshold = setting("threshold") ? `--threshold=${setting("threshold")}` : "--threshold";
    return [
      ...["run", path(file), ...inputs, "-o", output ? `${output}=${target}` : target],
      option("scale", setting("scale") === "range" ? range : setting("scale")),
      option("window", listed(setting("window"))),
      option("spacing", listed(setting("spacing"))),
      option("orient", setting("orient")),
      option("pad-to", setting("pad_to")),
      { argmax: "--argmax", threshold }[labelling],
    ];
  },

  totalsegmentator({ task: { name, speed } }, [input], target) {
    const task = option("task", name);
    return ["totalsegmentator", "-i", input, "-o", target, "--ml", task, speed && `--${speed}`];
  },
};

/**
 * `model` is what Python found, with any `task`. `scan` has the names of its `inputs`, a `stem` for
 * its results, and any `series`. `setting(name)` gives a control's text.
 */
export function commandFor(model, { inputs, stem, series }, setting) {
  const target = path(`${stem}_labels${/\.npy$/i.test(inputs[0]) ? ".npy" : ".nii.gz"}`);
  const words = [...WORDS[model.kind](model, inputs.map(path), target, setting)];
  words.push(option("series", series));
  return ["wgpu-ops", ...words.filter(Boolean).map(quoted), setting("more")].join(" ").trim();
}
