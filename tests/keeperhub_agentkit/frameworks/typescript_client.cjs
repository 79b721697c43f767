// Starts the server that the arguments name, calls it with the TypeScript SDK's client, and prints
// what happened as JSON. The user approves every question.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");

async function main() {
  const { command, args, env, calls } = JSON.parse(process.argv[2]);
  const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
  const report = { questions: 0, results: [] };
  client.setRequestHandler(ElicitRequestSchema, async () => {
    report.questions += 1;
    return { action: "accept", content: { approve: true } };
  });
  await client.connect(new StdioClientTransport({ command, args, env }));
  await client.listTools(); // From here on, the client checks each result against its schema.
  for (const [name, values] of calls) {
    report.results.push((await client.callTool({ name, arguments: values })).structuredContent);
  }
  await client.close();
  console.log(JSON.stringify(report));
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
