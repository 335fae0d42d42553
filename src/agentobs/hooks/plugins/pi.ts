export default function (pi) {
  const showWarning = (ctx, message) => (ctx.hasUI ? ctx.ui.notify(message, "warning") : console.error(message));
  const sendEvent = async (eventName, ctx, fields = {}) => {
    const response = await runHookCommand(eventName, {
      session_id: ctx.sessionManager.getSessionId(),
      transcript_path: ctx.sessionManager.getSessionFile(),
      cwd: ctx.cwd,
      model: ctx.model?.id,
      can_ask: Boolean(ctx.hasUI),
      ...fields,
    });
    if (response.note) showWarning(ctx, response.note);
    if (response.stop) showWarning(ctx, response.reason);
    return response;
  };
  const buildCallFields = (event) => ({
    tool_name: event.toolName,
    tool_use_id: event.toolCallId,
    tool_input: event.input,
  });

  pi.on("input", async (_, ctx) => {
    const response = await sendEvent("prompt", ctx);
    return { action: response.action === "deny" ? "handled" : "continue" };
  });
  pi.on("tool_call", async (event, ctx) => {
    const response = await sendEvent("before", ctx, buildCallFields(event));
    if (response.action === "ask") {
      const question = `${JSON.stringify(event.input)}\n\n${response.reason}`;
      if (await ctx.ui.confirm(`Run ${event.toolName}?`, question)) return undefined;
      return { block: true, reason: "The user denied this call. Do not try it again; carry on without it." };
    }
    if (response.stop) ctx.abort?.();
    return response.action === "deny" ? { block: true, reason: response.reason } : undefined;
  });
  pi.on("tool_result", async (event, ctx) => {
    const output = joinTextBlocks(event.content);
    await sendEvent("after", ctx, { ...buildCallFields(event), failed: event.isError, output });
  });

  // Heartbeats run only during a turn: killing pi while it waits for a prompt interrupts no work.
  let heartbeatTimer, lastHeartbeat;
  const endTurn = async (ctx) => {
    clearInterval(heartbeatTimer);
    heartbeatTimer = undefined;
    await lastHeartbeat;
    await sendEvent("end", ctx);
  };
  pi.on("agent_start", (_, ctx) => {
    const sendHeartbeat = () => (lastHeartbeat = sendEvent("heartbeat", ctx).catch(() => {}));
    clearInterval(heartbeatTimer);
    heartbeatTimer = setInterval(sendHeartbeat, 30000);
    heartbeatTimer.unref?.();
    sendHeartbeat();
  });
  pi.on("agent_end", (_, ctx) => endTurn(ctx));
  pi.on("session_shutdown", (_, ctx) => (heartbeatTimer ? endTurn(ctx) : undefined));
}
