// Starts `agentdb lsp`, whose answers VS Code merges with other servers', and `agentdb dap`.

const { execFile } = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const { promisify } = require("node:util");
const vscode = require("vscode");
const { LanguageClient, ShowMessageRequest } = require("vscode-languageclient/node");
const { locate } = require("./locate");

const LINE_COMMANDS = ["toggleBreakpoint", "forkHere"];
const COMMANDS = [...LINE_COMMANDS, "selectRun", "selectPosition", "compareWith"];
// All but Python are recorded through their own debuggers.
const LANGUAGES = ["python", "c", "cpp", "go", "rust", "javascript", "typescript"];

let client;
let log;
let python;
let restarted = Promise.resolve();

async function pythonEnvironments() {
  try {
    return (await vscode.extensions.getExtension("ms-python.python")?.activate())?.environments;
  } catch (error) {
    log.warn(`The Python extension did not start: ${error.message}`);
    return undefined;
  }
}

async function expected() {
  if (vscode.workspace.getConfiguration("agentdb").get("path")) return true;
  return (await vscode.workspace.findFiles("**/.agentdb/agent.db", undefined, 1)).length > 0;
}

async function complain(message, unasked) {
  log.error(message);
  // Most Python projects have no use for agentdb, and should not be nagged about it.
  if (unasked && !(await expected())) return;
  const choice = await vscode.window.showErrorMessage(message, "Open Setting", "Try Again");
  if (choice === "Try Again") restart();
  if (choice === "Open Setting") {
    vscode.commands.executeCommand("workbench.action.openSettings", "agentdb.path");
  }
}

async function stop() {
  const old = client;
  client = undefined;
  await old?.dispose().catch((error) => log.warn(error.message));
}

// The client would make a row of buttons in a notification, too narrow for the names of runs.
async function choose({ message, actions = [] }) {
  const items = actions.map((action) => ({ label: action.title, action }));
  return (await vscode.window.showQuickPick(items, { placeHolder: message }))?.action ?? null;
}

// VS Code pads a hint by a hair, so that it would read as part of the code.
function setApart(hint) {
  if (typeof hint.label === "string") hint.label = `  ${hint.label}`;
  else hint.label[0].value = `  ${hint.label[0].value}`;
  return hint;
}

// The client would retry a broken or unrelated program, and report only a closed connection.
async function check(command) {
  try {
    await promisify(execFile)(command, ["lsp", "--help"], { timeout: 30_000 });
  } catch (error) {
    log.error(error.message);
    const said = error.stderr?.trim().split("\n").at(-1);
    const why = said || `it ended with ${error.code ?? error.signal}.`;
    throw new Error(`Cannot run "${command} lsp": ${why}`);
  }
}

async function findCommand() {
  const folders = vscode.workspace.workspaceFolders ?? [];
  return locate({
    setting: vscode.workspace.getConfiguration("agentdb").get("path").trim(),
    folders: folders.map((folder) => folder.uri.fsPath),
    interpreter: (await python)?.getActiveEnvironmentPath(folders[0]?.uri).path,
  });
}

// As for the hints, the store is the nearest above the file, which may be in a subproject.
function folderOfStore(folder) {
  const file = vscode.window.activeTextEditor?.document.uri;
  const top = folder?.uri.fsPath;
  if (file?.scheme !== "file") return top;
  if (top && !file.fsPath.startsWith(top + path.sep)) return top;
  for (let at = path.dirname(file.fsPath); at !== top; at = path.dirname(at)) {
    if (fs.existsSync(path.join(at, ".agentdb", "agent.db"))) return at;
    if (at === path.dirname(at)) break;
  }
  return top ?? path.dirname(file.fsPath);
}

async function createDebugAdapterDescriptor(session) {
  const db = vscode.workspace.getConfiguration("agentdb").get("db");
  const args = db ? ["dap", "--db", db] : ["dap"];
  const cwd = session.workspaceFolder?.uri.fsPath;
  return new vscode.DebugAdapterExecutable(await findCommand(), args, { cwd });
}

// With no launch.json, F5 opens the last run.
function resolveDebugConfiguration(folder, given) {
  if (given.type) return given;
  const last = { type: "agentdb", request: "launch", name: "agentdb: last run", run: "last" };
  if (vscode.workspace.getConfiguration("agentdb").get("db")) return last;
  return { ...last, cwd: folderOfStore(folder) };
}

// A pid is new each time, so launch.json is no place for one.
async function pickProcess() {
  const list = ["session", "list", "--json"];
  const { stdout } = await promisify(execFile)(await findCommand(), list, { timeout: 30_000 });
  const items = JSON.parse(stdout).map(({ pid, command, run_id }) => ({
    label: command || run_id,
    description: `pid ${pid} · run ${run_id}`,
    pid,
  }));
  if (!items.length) throw new Error("No program is being recorded. Start one with `agentdb run`.");
  const chosen = await vscode.window.showQuickPick(items, { placeHolder: "Attach to" });
  return chosen && String(chosen.pid);
}

async function start() {
  const settings = vscode.workspace.getConfiguration("agentdb");
  const command = await findCommand();
  await check(command);
  log.info(`Starting ${command} lsp`);
  client = new LanguageClient(
    "agentdb",
    "agentdb",
    { command, args: ["lsp"] },
    {
      documentSelector: LANGUAGES.map((language) => ({ scheme: "file", language })),
      initializationOptions: {
        db: settings.get("db"),
        hints: settings.get("hints"),
        hintWidth: settings.get("hintWidth"),
      },
      middleware: {
        provideInlayHints: async (document, range, token, next) =>
          (await next(document, range, token))?.map(setApart),
        // They would put a light bulb on every line, and the menu has the same commands.
        provideCodeActions: () => [],
      },
      outputChannel: log,
    },
  );
  await client.start().catch((error) => {
    log.error(error);
    throw new Error(`"${command} lsp" did not start. See agentdb in the Output panel.`);
  });
  client.onRequest(ShowMessageRequest.type, choose);
}

// One after another, or two servers would both register the same commands.
function restart({ unasked = false } = {}) {
  restarted = restarted
    .then(stop)
    .then(start)
    .catch((error) => void complain(error.message, unasked));
  return restarted;
}

// The client registers the server's own command names, which know nothing of the cursor.
async function runAtCursor(name) {
  const editor = vscode.window.activeTextEditor;
  if (editor?.document.languageId !== "python" || editor.document.uri.scheme !== "file") {
    vscode.window.showInformationMessage("agentdb: open a saved Python file first.");
    return;
  }
  const place = [editor.document.uri.toString()];
  if (LINE_COMMANDS.includes(name)) place.push(editor.selection.active.line);
  await restarted;
  if (!client?.isRunning()) await restart();
  if (client?.isRunning()) await vscode.commands.executeCommand(`agentdb.${name}`, ...place);
}

function activate(context) {
  log = vscode.window.createOutputChannel("agentdb", { log: true });
  python = pythonEnvironments();
  python.then((environments) => {
    const watch = environments?.onDidChangeActiveEnvironmentPath(() => restart({ unasked: true }));
    if (watch) context.subscriptions.push(watch);
  });
  context.subscriptions.push(
    log,
    vscode.debug.registerDebugAdapterDescriptorFactory("agentdb", { createDebugAdapterDescriptor }),
    vscode.debug.registerDebugConfigurationProvider("agentdb", { resolveDebugConfiguration }),
    vscode.commands.registerCommand("agentdb.pickProcess", pickProcess),
    vscode.commands.registerCommand("agentdb.restart", () => restart()),
    ...COMMANDS.map((name) =>
      vscode.commands.registerCommand(`agentdb.editor.${name}`, () => runAtCursor(name)),
    ),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("agentdb")) restart();
    }),
  );
  restart({ unasked: true });
}

module.exports = { activate, deactivate: () => restarted.then(stop) };
