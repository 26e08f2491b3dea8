// Drives an agent with npm's @a2a-js/sdk, in both versions and over both bindings, and prints what it saw.
// Usage: node clients.mjs TOOLS_FOLDER URL TOKEN
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [tools, url, token] = process.argv.slice(2);

function load(alias, entry) {
  const home = `${tools}/node_modules/${alias}`;
  const { exports } = JSON.parse(readFileSync(`${home}/package.json`));
  const target = exports[entry].import;
  return import(pathToFileURL(`${home}/${target.default ?? target}`));
}

function fetchImpl(address, init = {}) {
  const headers = new Headers(init.headers);
  headers.set("Authorization", `Bearer ${token}`);
  return fetch(address, { ...init, headers });
}

async function connect(alias, binding) {
  const sdk = await load(alias, "./client");
  const transports = [new sdk[binding]({ fetchImpl })];
  return new sdk.ClientFactory({ transports }).createFromUrl(url);
}

async function old(binding) {
  const client = await connect("a2a-js-03", binding);
  const request = (text, taskId, blocking) => ({
    message: { kind: "message", role: "user", messageId: randomUUID(), taskId, parts: [{ kind: "text", text }] },
    configuration: { blocking },
  });
  const view = (event) => ({
    id: event.taskId ?? event.id,
    state: event.status?.state,
    text: event.status?.message?.parts[0].text,
    report: (event.artifact ?? event.artifacts?.[0])?.parts[0].text,
  });
  return {
    view,
    send: (text, taskId, wait = true) => client.sendMessage(request(text, taskId, wait)),
    stream: (text) => client.sendMessageStream(request(text, undefined, true)),
    resubscribe: (id) => client.resubscribeTask({ id }),
    get: (id) => client.getTask({ id }),
    cancel: (id) => client.cancelTask({ id }),
  };
}

async function current(binding) {
  const [client, types] = [await connect("a2a-js-1", binding), await load("a2a-js-1", ".")];
  const request = (text, taskId, wait) =>
    types.SendMessageRequest.fromJSON({
      message: { role: "ROLE_USER", messageId: randomUUID(), taskId, parts: [{ text }] },
      configuration: { returnImmediately: !wait },
    });
  const view = (received) => {
    const event = received.payload?.value ?? received;
    return {
      id: event.taskId ?? event.id,
      state: event.status && types.TaskState[event.status.state].slice(11).toLowerCase().replace("_", "-"),
      text: event.status?.message?.parts[0].content.value,
      report: (event.artifact ?? event.artifacts?.[0])?.parts[0].content.value,
    };
  };
  return {
    view,
    send: (text, taskId, wait = true) => client.sendMessage(request(text, taskId, wait)),
    stream: (text) => client.sendMessageStream(request(text, undefined, true)),
    resubscribe: (id) => client.resubscribeTask({ id }),
    get: (id) => client.getTask({ id }),
    cancel: (id) => client.cancelTask({ id }),
    list: async () => (await client.listTasks(types.ListTasksRequest.fromJSON({}))).tasks.map((task) => task.id),
  };
}

async function tour(client) {
  const all = async (events) => {
    const seen = [];
    for await (const event of events) seen.push(client.view(event));
    return seen;
  };
  const streamed = await all(client.stream("Ask me."));
  const { id } = streamed[0];
  const again = client.resubscribe(id);
  const resumed = client.view((await again.next()).value);
  const answered = client.view(await client.send("Take blue.", id));
  const resubscribed = [resumed, ...(await all(again))];
  const second = await client.send("Ask me.", undefined, false);
  const cancelled = client.view(await client.cancel(second.id));
  const got = client.view(await client.get(id));
  return { streamed, answered, resubscribed, cancelled, got, listed: await client.list?.() };
}

const seen = {};
for (const [version, open] of Object.entries({ 0.3: old, "1.0": current })) {
  for (const binding of ["JsonRpcTransportFactory", "RestTransportFactory"]) {
    seen[`${version} ${binding}`] = await tour(await open(binding));
  }
}
console.log(JSON.stringify(seen));
