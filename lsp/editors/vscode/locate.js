// Finds the agentdb command.

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

const WINDOWS = process.platform === "win32";
const SCRIPTS = WINDOWS ? "Scripts" : "bin";

function runnable(file) {
  try {
    fs.accessSync(file, fs.constants.X_OK);
    return fs.statSync(file).isFile();
  } catch {
    return false;
  }
}

function firstRunnable(files) {
  return files.flatMap((file) => (WINDOWS ? [`${file}.exe`, file] : [file])).find(runnable);
}

function onPath(name) {
  const folders = (process.env.PATH ?? "").split(path.delimiter).filter(path.isAbsolute);
  return folders.map((folder) => path.join(folder, name));
}

// A wrong setting is an error: falling back would run an agentdb that the user did not choose.
function fromSetting(setting, folders) {
  const given = setting.replace(/^~(?=[\\/])/, () => os.homedir());
  let files = folders.map((folder) => path.join(folder, given.replace("${workspaceFolder}", ".")));
  if (path.isAbsolute(given)) files = [given];
  else if (path.basename(given) === given) files = onPath(given);
  const found = firstRunnable(files);
  if (found) return found;
  throw new Error(`The setting agentdb.path is "${setting}", but there is no such program.`);
}

// The agent's own environment comes first, as its agentdb is the one that wrote the store.
function locate({ setting, folders, interpreter }) {
  if (setting) return fromSetting(setting, folders);
  const places = folders.map((folder) => path.join(folder, ".venv", SCRIPTS));
  if (interpreter && path.isAbsolute(interpreter)) {
    // Outside a venv, Windows keeps scripts one folder below the interpreter.
    places.push(path.dirname(interpreter), path.join(path.dirname(interpreter), SCRIPTS));
  }
  const files = places.map((place) => path.join(place, "agentdb"));
  const found = firstRunnable([...files, ...onPath("agentdb")]);
  if (found) return found;
  throw new Error(
    "The agentdb command is not in the workspace's .venv, beside the selected Python interpreter " +
      "or on PATH. Install it into your agent's environment, or set agentdb.path.",
  );
}

module.exports = { locate };
