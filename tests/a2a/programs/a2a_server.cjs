// The echo agent of a2a_server_v1.py, on the official JavaScript SDK.
// Run: node a2a_server.cjs NODE_MODULES VERSION PORT

const [modules, version, port] = process.argv.slice(2);
const load = require("node:module").createRequire(modules + "/");
const express = load("express");
const sdk = load("@a2a-js/sdk");
const server = load("@a2a-js/sdk/server");
const routes = load("@a2a-js/sdk/server/express");
const { randomUUID } = require("node:crypto");

const old = version === "0.3";
const url = `http://127.0.0.1:${port}`;
const runs = {};
const canceled = new Set();
const contexts = {};

const part = (text) => (old ? { kind: "text", text } : { text });
const status = (name, message) => ({
  state: old ? name : "TASK_STATE_" + name.toUpperCase().replace("-", "_"),
  message,
  timestamp: new Date().toISOString(),
});

function publish(bus, kind, event) {
  const [wrap, type] = {
    task: ["task", "Task"],
    "status-update": ["statusUpdate", "TaskStatusUpdateEvent"],
    "artifact-update": ["artifactUpdate", "TaskArtifactUpdateEvent"],
  }[kind];
  bus.publish(old ? { kind, ...event } : server.AgentEvent[wrap](sdk[type].fromJSON(event)));
}

function report(bus, taskId, name, message) {
  const event = { taskId, contextId: contexts[taskId], status: status(name, message) };
  publish(bus, "status-update", { ...event, final: name !== "working" });
}

const executor = {
  async execute({ userMessage, taskId, contextId, task }, bus) {
    const message = old ? userMessage : sdk.Message.toJSON(userMessage);
    const text = message.parts.map((each) => each.text ?? "").join("");
    runs[text] = (runs[text] ?? 0) + 1;
    for (const each of message.parts) {
      const bytes = each.raw ?? each.file?.bytes;
      if (bytes) runs[bytes] = (runs[bytes] ?? 0) + 1;
    }
    contexts[taskId] = contextId;
    if (!task) {
      const first = { id: taskId, contextId, status: status("submitted"), history: [message] };
      publish(bus, "task", first);
    } else if (!old) {
      bus.publish(server.AgentEvent.task(task));
    }
    if (text.startsWith("ask")) {
      const role = old ? "agent" : "ROLE_AGENT";
      const parts = [part("Echo what?")];
      report(bus, taskId, "input-required", { kind: "message", messageId: randomUUID(), role, parts });
      return;
    }
    report(bus, taskId, "working");
    const words = text.match(/\s*\S+\s*/g) ?? [text];
    const pause = text.startsWith("slow") ? 500 : text.startsWith("drip") ? 5 : 0;
    for (const [index, word] of words.entries()) {
      if (pause) await new Promise((wake) => setTimeout(wake, pause));
      if (canceled.has(taskId)) return;
      const artifact = { artifactId: "echo", parts: [part(word)] };
      const flags = { append: index > 0, lastChunk: index === words.length - 1 };
      publish(bus, "artifact-update", { taskId, contextId, artifact, ...flags });
    }
    report(bus, taskId, "completed");
  },
  async cancelTask(taskId, bus) {
    canceled.add(taskId);
    report(bus, taskId, "canceled");
  },
};

const bindings = { JSONRPC: url + "/rpc", "HTTP+JSON": url + "/rest" };
const interfaces = Object.entries(bindings);
const common = {
  name: "echo",
  description: "Sends the text back.",
  version: "1.0.0",
  capabilities: { streaming: true, pushNotifications: true },
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  skills: [{ id: "echo", name: "Echo", description: "Echoes.", tags: ["echo"] }],
};
const card = old
  ? {
      ...common,
      protocolVersion: "0.3.0",
      url: bindings.JSONRPC,
      additionalInterfaces: interfaces.map(([transport, url]) => ({ transport, url })),
    }
  : sdk.AgentCard.fromJSON({
      ...common,
      supportedInterfaces: interfaces.map(([protocolBinding, url]) => ({
        protocolBinding,
        url,
        protocolVersion: version,
      })),
    });

const webhooks = new server.InMemoryPushNotificationStore();
const noDelivery = { send: async () => {} };
const store = new server.InMemoryTaskStore();
const handler = new server.DefaultRequestHandler(card, store, executor, undefined, webhooks, noDelivery);
const options = { requestHandler: handler, userBuilder: routes.UserBuilder.noAuthentication };
const app = express();
app.get("/runs", (request, response) => response.json(runs));
app.use("/.well-known/agent-card.json", routes.agentCardHandler({ agentCardProvider: handler }));
app.use("/rpc", routes.jsonRpcHandler(options));
app.use("/rest", routes.restHandler(options));
app.listen(Number(port), "127.0.0.1");
