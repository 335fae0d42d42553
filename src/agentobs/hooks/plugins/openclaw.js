export default {
  id: "agentobs",
  name: "agentobs",
  register(api) {
    const sendEvent = async (eventName, context, fields = {}) => {
      const cwd = context.workspaceDir ?? api.runtime?.agent?.resolveAgentWorkspaceDir?.(api.config, context.agentId);
      const response = await runHookCommand(eventName, { session_id: context.sessionId, cwd, ...fields });
      if (response.note) api.logger.warn(response.note);
      return response;
    };
    const buildCallFields = (event) => ({
      tool_name: event.toolName,
      tool_use_id: event.toolCallId,
      tool_input: event.params,
    });

    api.on("before_tool_call", async (event, context) => {
      const response = await sendEvent("before", context, buildCallFields(event));
      return response.action === "deny" ? { block: true, blockReason: response.reason } : undefined;
    });
    api.on("after_tool_call", async (event, context) => {
      const failed = Boolean(event.error || event.result?.details?.exitCode);
      const output = event.error ?? joinTextBlocks(event.result?.content);
      await sendEvent("after", context, { ...buildCallFields(event), failed, output });
    });

    // OpenClaw rejects the remaining hooks unless the user has granted this permission.
    if (api.config?.plugins?.entries?.agentobs?.hooks?.allowConversationAccess !== true) return;
    api.on("before_agent_run", async (_, context) => {
      const { action, reason } = await sendEvent("prompt", context);
      return action === "deny" ? { outcome: "block", reason, message: reason } : { outcome: "pass" };
    });
    api.on("agent_end", async (_, context) => void (await sendEvent("end", context)));
  },
};
