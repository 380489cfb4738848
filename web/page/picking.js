// The files that a visitor picks or drops, with those at any depth of a folder.

const named = (file, path) => new File([file], path, { lastModified: file.lastModified });
const isVisible = (file) => !/(^|\/)(\.|__MACOSX\/)/.test(file.name);

export function filesOfInput(input) {
  const inFolder = (file) => named(file, file.webkitRelativePath);
  const files = [...input.files];
  return input.webkitdirectory ? files.map(inFolder).filter(isVisible) : files;
}

/** Call it during the event, since a transfer is emptied afterwards. */
export async function filesOfDrop(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesIn(entry) : [item.getAsFile()];
  });
  return (await Promise.all(found)).flat();
}

async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((...settle) => entry.file(...settle));
    return [named(file, entry.fullPath.slice(1))].filter(isVisible);
  }
  const [reader, entries] = [entry.createReader(), []];
  // A reader gives about a hundred entries at a time.
  for (let more; (more = await new Promise((...settle) => reader.readEntries(...settle))).length;) {
    entries.push(...more);
  }
  return (await Promise.all(entries.map(filesIn))).flat();
}
