// Relays a test's requests through an official TypeScript client. Usage: client.cjs MODE COMMAND...
// `sdk` has only the handshake; its successor, `client`, has the stateless revision too.
const [mode, command, ...args] = process.argv.slice(2);
const isSdk = mode === "legacy";
const [main, stdio] = isSdk ? ["sdk/client/index.js", "sdk/client/stdio.js"] : ["client", "client/stdio"];
const { Client } = require(`@modelcontextprotocol/${main}`);
const { StdioClientTransport } = require(`@modelcontextprotocol/${stdio}`);

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const client = new Client({ name: "test", version: "1" }, isSdk ? {} : { versionNegotiation: { mode } });
const transport = new StdioClientTransport({ command, args, env: process.env });
const running = new Map();
let revision;
transport.setProtocolVersion = (agreed) => (revision = agreed);

async function perform({ id, method, params }) {
  if (method === "revision") return isSdk ? revision : client.getNegotiatedProtocolVersion();
  if (method === "tools/list") return client.listTools();
  running.set(id, new AbortController());
  const relay = (notice) =>
    send({ method: "notifications/progress", params: { progressToken: id, ...notice } });
  const options = { signal: running.get(id).signal, onprogress: params._meta && relay };
  const call = { name: params.name, arguments: params.arguments };
  return isSdk ? client.callTool(call, undefined, options) : client.callTool(call, options);
}

client.connect(transport).then(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    if (request.method === "notifications/cancelled") {
      running.get(request.params.requestId).abort();
      continue;
    }
    perform(request).then(
      (result) => send({ id: request.id, result }),
      ({ code, message }) => send({ id: request.id, error: { code, message } }),
    );
  }
  await client.close();
});
