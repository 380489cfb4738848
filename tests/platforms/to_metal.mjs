// `node to_metal.mjs PACKAGE` turns a JSON list of WGSL on stdin into one of {metal} or {error}.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const { translate } = await import(pathToFileURL(`${process.argv[2]}/dist/node.js`));

function translated(source) {
  try {
    // The version of Metal's language in macOS 11, the first for Apple's own GPUs.
    return { metal: translate({ from: "wgsl", source, to: "msl", options: { langVersion: [2, 3] } }) };
  } catch (error) {
    return { error: error.formatted ?? String(error) };
  }
}

process.stdout.write(JSON.stringify(JSON.parse(readFileSync(0, "utf-8")).map(translated)));
