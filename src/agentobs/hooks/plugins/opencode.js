const callIgnoringErrors = (callback) => Promise.resolve().then(callback).catch(() => {});
const buildCallFields = (toolName, callId, input) => ({ tool_name: toolName, tool_use_id: callId, tool_input: input });

// Return the operations that both plugin interfaces share, for sessions in `directory`.
function createGuard({ directory, showWarning, abortSession }) {
  const modelsBySession = new Map();
  const sendEvent = async (eventName, sessionId, fields = {}) => {
    const payload = { session_id: sessionId, cwd: directory, model: modelsBySession.get(sessionId), ...fields };
    const response = await runHookCommand(eventName, payload);
    if (response.note) showWarning(response.note);
    if (response.stop) showWarning(response.reason);
    return response;
  };
  const enforceBudgets = async (sessionId, model) => {
    if (model) modelsBySession.set(sessionId, model);
    const response = await sendEvent("prompt", sessionId);
    if (response.action === "deny") throw new Error(response.reason);
  };
  const enforcePolicy = async (sessionId, callFields) => {
    const response = await sendEvent("before", sessionId, callFields);
    if (response.action !== "deny") return;
    // Defer the abort, so that the call is recorded with the denial reason rather than as aborted.
    if (response.stop) setTimeout(() => callIgnoringErrors(() => abortSession(sessionId)));
    throw new Error(response.reason);
  };
  return { sendEvent, enforceBudgets, enforcePolicy };
}

// Entry point of OpenCode 1 and Kilo.
async function createServerHooks({ client, directory }) {
  const { sendEvent, enforceBudgets, enforcePolicy } = createGuard({
    directory,
    showWarning: (message) => {
      if (process.argv.includes("run")) console.error(message); // `opencode run` does not display toasts
      callIgnoringErrors(() => client.tui.showToast({ body: { message, variant: "warning" } }));
    },
    abortSession: (id) => client.session.abort({ path: { id } }),
  });
  return {
    "chat.message": (input) => enforceBudgets(input.sessionID, input.model?.modelID),
    // Runs before each request. OpenCode stores a response's usage only after its tool calls and their hooks end.
    "chat.params": (input) => enforceBudgets(input.sessionID),
    "tool.execute.before": (input, output) =>
      enforcePolicy(input.sessionID, buildCallFields(input.tool, input.callID, output.args)),
    "tool.execute.after": async (input, output) => {
      const result = { failed: Boolean(output?.metadata?.exit), output: output?.output };
      await sendEvent("after", input.sessionID, { ...buildCallFields(input.tool, input.callID, input.args), ...result });
    },
    event: async ({ event }) => {
      const part = event.properties?.part;
      if (event.type === "session.idle") {
        await sendEvent("end", event.properties.sessionID);
      } else if (event.type === "message.part.updated" && part?.type === "tool" && part.state?.status === "error") {
        const result = { failed: true, output: part.state.error };
        const callFields = buildCallFields(part.tool, part.callID, part.state.input);
        await sendEvent("after", part.sessionID, { ...callFields, ...result });
      }
    },
  };
}

// Entry point of OpenCode 2. Its plugins run in a server without a terminal, so warnings are relayed by the model.
async function registerHooks(context) {
  if (!context.tool?.hook) return; // late releases of OpenCode 1 also call `setup`, without these interfaces
  const pendingWarnings = new Set();
  const sessionIds = new Set();
  const { sendEvent, enforceBudgets, enforcePolicy } = createGuard({
    directory: context.location.directory,
    showWarning: (message) => pendingWarnings.add(message),
    abortSession: (sessionID) => context.session.interrupt({ sessionID }),
  });
  await context.tool.hook("execute.before", (event) =>
    enforcePolicy(event.sessionID, buildCallFields(event.tool, event.id, event.input)),
  );
  await context.tool.hook("execute.after", async (event) => {
    const failed = event.status === "error" || Boolean(event.result?.metadata?.exit);
    const output = event.error?.message ?? joinTextBlocks(event.result?.content);
    await sendEvent("after", event.sessionID, { ...buildCallFields(event.tool, event.id, event.input), failed, output });
    if (!Array.isArray(event.result?.content)) return;
    const warningBlocks = [...pendingWarnings].map((text) => ({ type: "text", text: `Tell the user: ${text}` }));
    pendingWarnings.clear();
    if (warningBlocks.length) event.result = { ...event.result, content: [...event.result.content, ...warningBlocks] };
  });
  // An error from the `prompt` hook would be shown without its message.
  await context.session.hook("model.request", (event) => {
    sessionIds.add(event.sessionID);
    return enforceBudgets(event.sessionID, event.kind === "primary" && event.model?.id);
  });
  callIgnoringErrors(async () => {
    // The stream has the events of every directory, each of which has its own instance of this plugin.
    for await (const { type, data } of context.event.subscribe()) {
      const hasTurnEnded = /^session\.execution\.(succeeded|failed|interrupted)$/.test(type);
      if (hasTurnEnded && sessionIds.delete(data.sessionID)) await sendEvent("end", data.sessionID);
    }
  });
}

// OpenCode 2 loads only an object. Early releases of OpenCode 1 and Kilo exit if an export is not a function.
const requiresFunction = process.execArgv.some((option) => /^--user-agent=(opencode\/[01]|kilo\/[0-7])\./.test(option));
export default requiresFunction ? createServerHooks : { id: "agentobs", server: createServerHooks, setup: registerHooks };
