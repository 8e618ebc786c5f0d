// What a Node script uses to talk to its dispatcher.
//
//     const subagent = require("subagent");
//     const { content } = await subagent.call("read_file", { path: subagent.input.log });
//     subagent.result({ lines: content.split("\n").length });
"use strict";

const fs = require("fs");

const hasTools = "SUBAGENT_TOOLS" in process.env;
const waiting = new Map();
let lastId = 0;
let inputLine;
let replies;

/** A call failed. `code` says how: denied, not_found, invalid_params and so on. */
class ToolError extends Error {
  name = "ToolError";

  constructor(code, message) {
    super(`${code}: ${message}`);
    this.code = code;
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
function takeReplies() {
  inputLine = readInputLine(0);
  const fd = fs.openSync("/proc/self/fd/0", "r");
  fs.closeSync(0);
  fs.openSync("/dev/null", "r");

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

/** After a record separator, a call may stand in the middle of a line of other output. */
function send(message) {
  process.stdout.write(`\x1e${JSON.stringify({ rpc: process.env.SUBAGENT_RPC, ...message })}\n`);
}

/** Calls a tool. Resolves to its result, or rejects with a ToolError. */
async function call(method, params = {}) {
  if (!hasTools) {
    throw new ToolError("denied", `this task has no tools; it needs --allow-tool ${method}`);
  }
  const id = ++lastId;
  send({ id, method, params });
  replies.ref();
  const { result, error } = await new Promise((resolve) => waiting.set(id, resolve));
  if (error) throw new ToolError(error.code, error.message);
  return result;
}

/** Makes `[tool, params]` calls at once. Resolves to their results, in order. */
const callMany = (calls) => Promise.all(calls.map(([tool, params]) => call(tool, params)));

if (hasTools) takeReplies();

let input;
module.exports = {
  ToolError,
  call,
  callMany,
  call_many: callMany,
  get input() {
    return (input ??= JSON.parse((inputLine ??= readInputLine(0))));
  },
  /** The name, description and params of each tool that this task may call. */
  tools: async () => (hasTools ? call("tools") : []),
  /** Tells the caller how the work is going. It is never the result. */
  progress: (message) => send({ method: "progress", params: { message: String(message) } }),
  /** Prints the result. It does not end the script, and the last one printed counts. */
  result: (value) => void process.stdout.write(`\n${JSON.stringify(value)}\n`),
};
