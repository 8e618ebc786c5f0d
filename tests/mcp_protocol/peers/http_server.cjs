// A streamable HTTP server on the official SDK. It prints its port, and ends with its stdin.
// /events keeps sessions and answers with event streams; /json has neither.
const { randomUUID } = require("crypto");
const { Server } = require("@modelcontextprotocol/sdk/server/index.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { CallToolRequestSchema, ListToolsRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

const sessions = new Map();
const text = (text) => ({ content: [{ type: "text", text }] });
const tools = {
  add: ({ a, b }) => ({ ...text(String(a + b)), structuredContent: { sum: a + b } }),
  authorization: (_, extra) => text(extra.requestInfo.headers.authorization),
  big: ({ bytes }) => text("x".repeat(bytes)),
  fail: () => ({ ...text("out of stock"), isError: true }),
  forget: () => (sessions.clear(), text("forgotten")),
  session: (_, extra) => text(extra.sessionId),
};

async function open(path) {
  const server = new Server({ name: "shop", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler(ListToolsRequestSchema, ({ params }) => {
    const [names, start] = [Object.keys(tools), Number(params?.cursor ?? 0)];
    return {
      tools: names.slice(start, start + 2).map((name) => ({ name, inputSchema: { type: "object" } })),
      nextCursor: start + 2 < names.length ? String(start + 2) : undefined,
    };
  });
  server.setRequestHandler(CallToolRequestSchema, ({ params }, extra) =>
    tools[params.name](params.arguments, extra),
  );
  const transport = new StreamableHTTPServerTransport(
    path === "/json"
      ? { enableJsonResponse: true }
      : { sessionIdGenerator: randomUUID, onsessioninitialized: (id) => sessions.set(id, transport) },
  );
  await server.connect(transport);
  return transport;
}

const listener = require("http").createServer(async (request, response) => {
  const { authorization, "mcp-session-id": session } = request.headers;
  if (authorization !== `Bearer ${process.argv[2]}`) {
    return response.writeHead(401).end(`${authorization} is not valid`);
  }
  const transport = session ? sessions.get(session) : await open(request.url);
  if (!transport) return response.writeHead(404).end();
  await transport.handleRequest(request, response);
});
listener.listen(0, "127.0.0.1", () => console.log(listener.address().port));
process.stdin.on("end", process.exit).resume();
