// What a Node script uses to talk to its dispatcher.
//
//     const subagent = require("subagent");
//     const { content } = await subagent.call("read_file", { path: subagent.input.log });
//     subagent.result({ lines: content.split("\n").length });
"use strict";

const fs = require("fs");

const KEY = process.env.SUBAGENT_RPC;
const PIECE = 4000;
// Beyond this the dispatcher would wait for its replies to be read, while we waited to write.
const MOST_BYTES_AHEAD = 2 << 20;

// With no input, stdin is /dev/null, and replies come on a descriptor of their own.
const hasNoInput = "SUBAGENT_NO_INPUT" in process.env;
const REPLIES_FD = 8;

const hasTools = process.env.SUBAGENT_TOOLS === "1";
const waiting = new Map();
const heldBack = [];
let bytesAhead = 0;
let lastId = process.pid * 2 ** 30; // No other process of the task has these.
let inputLine;
let replies;

/** A call failed. `code` says how: denied, not_found, invalid_params and so on. */
class ToolError extends Error {
  name = "ToolError";

  constructor(code, message, data) {
    super(`${code}: ${message}`);
    this.code = code;
    if (data !== undefined) this.data = data;
  }
}

/** Nothing follows the input line until a call has been made, so this cannot read too far. */
function readInputLine(fd) {
  const chunks = [];
  do {
    const chunk = Buffer.allocUnsafe(65536);
    chunks.push(chunk.subarray(0, fs.readSync(fd, chunk)));
  } while (chunks.at(-1).length > 0 && chunks.at(-1).at(-1) !== 10);
  return Buffer.concat(chunks).toString();
}

/** Moves the replies off stdin, where a child process could read them. */
function moveOffStdin() {
  inputLine = readInputLine(0);
  const fd = fs.openSync("/proc/self/fd/0", "r");
  fs.closeSync(0);
  fs.openSync("/dev/null", "r");
  return fd;
}

/** A wrapper may have closed the descriptor for its child, and then still has it itself. */
function findReplies() {
  for (let pid = process.pid; pid > 1; ) {
    const link = `/proc/${pid}/fd/${REPLIES_FD}`;
    const isOpen = fs.lstatSync(link, { throwIfNoEntry: false });
    if (isOpen && fs.readlinkSync(link) === process.env.SUBAGENT_REPLIES) return fs.openSync(link, "r");
    pid = Number(fs.readFileSync(`/proc/${pid}/stat`, "latin1").split(") ").at(-1).split(" ")[1]);
  }
  throw new ToolError("invalid_call", `descriptor ${REPLIES_FD}, on which replies come, is closed`);
}

function takeReplies() {
  process.env.SUBAGENT_TOOLS = "taken";
  const fd = hasNoInput ? findReplies() : moveOffStdin();
  let unfinished = "";
  replies = new (require("net").Socket)({ fd, writable: false }).setEncoding("utf8").unref();
  replies.on("data", (text) => {
    const lines = text.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const reply of lines.map((line) => JSON.parse(line))) {
      waiting.get(reply.id)?.(reply);
      waiting.delete(reply.id);
    }
    if (waiting.size === 0) replies.unref();
  });
}

/**
 * After a record separator, a call may stand in the middle of a line of other output. A short
 * write has none inside it, so a long call goes in pieces. Returns the call's size.
 */
function send(message) {
  const bytes = Buffer.from(JSON.stringify({ rpc: KEY, ...message }));
  process.stdout._handle?.setBlocking?.(true);
  for (let start = 0; start < bytes.length; start += PIECE) {
    const mark = start + PIECE < bytes.length ? "+" : "=";
    const head = bytes.length > PIECE ? `\x1e{"rpc":"${KEY}"${mark}` : "\x1e";
    const piece = bytes.subarray(start, start + PIECE);
    process.stdout.write(Buffer.concat([Buffer.from(head), piece, Buffer.from("\n")]));
  }
  return bytes.length;
}

/** Calls a tool. Resolves to its result, or rejects with a ToolError. */
async function call(method, params = {}) {
  if (!("SUBAGENT_TOOLS" in process.env)) {
    // No reply can come, but the dispatcher must learn what was asked for.
    send({ method });
    throw new ToolError("denied", `this task has no tools; it needs --allow-tool ${method}`);
  }
  if (!hasTools) throw new ToolError("invalid_call", "a child process cannot call tools");
  while (bytesAhead > MOST_BYTES_AHEAD) await new Promise((resume) => heldBack.push(resume));
  const id = ++lastId;
  const size = send({ id, method, params }) + 1024;
  bytesAhead += size;
  replies.ref();
  const { result, error } = await new Promise((resolve) => waiting.set(id, resolve));
  bytesAhead -= size;
  // The last to end lets all go on, so none is left waiting for a reply that will not come.
  for (const resume of heldBack.splice(0, bytesAhead > 0 ? 1 : Infinity)) resume();
  if (error) throw new ToolError(error.code, error.message, error.data);
  return result;
}

/** Makes `[tool, params]` calls at once. Resolves to their results, in order. */
const callMany = (calls) => Promise.all(calls.map(([tool, params]) => call(tool, params)));

/** Prints the result. It does not end the script, and the last one printed counts. */
function result(value) {
  if (value instanceof Promise) throw new TypeError("await the call before subagent.result");
  // Otherwise process.exit() would cut a long result short.
  process.stdout._handle?.setBlocking?.(true);
  process.stdout.write(`\n${JSON.stringify(value)}\n`);
}

if (hasTools) takeReplies();

let input;
module.exports = {
  ToolError,
  call,
  callMany,
  call_many: callMany,
  get input() {
    return (input ??= JSON.parse((inputLine ??= readInputLine(0) || (hasNoInput ? "{}" : ""))));
  },
  /** The name, description and params of each tool that this task may call. A query adds schemas. */
  tools: async (query) => (hasTools ? call("tools", { query }) : []),
  /** Tells the caller how the work is going. It is never the result. */
  progress: (message) => void send({ method: "progress", params: { message: String(message) } }),
  result,
};
