// Written by `agentobs init`, which replaces it. Remove it with `agentobs uninstall-hooks`.
import { spawn } from "node:child_process";

const COMMAND = __COMMAND__;
const GUARD_OFF_MESSAGE = __GUARD_OFF_MESSAGE__;
let hasWarnedGuardOff = false;

const joinTextBlocks = (blocks) => (Array.isArray(blocks) ? blocks.map((block) => block?.text ?? "").join("\n") : blocks);

// Run the hook command for `eventName` with `payload` on its standard input.
// Resolves to { action, reason, stop, note }, or to {} if the call may proceed. It never rejects.
function runHookCommand(eventName, payload) {
  return new Promise((resolve) => {
    const handleFailure = () => {
      resolve(hasWarnedGuardOff ? {} : { note: GUARD_OFF_MESSAGE });
      hasWarnedGuardOff = true;
    };
    try {
      const [executable, ...args] = COMMAND.map((argument) => (argument === "EVENT" ? eventName : argument));
      const child = spawn(executable, args, { stdio: ["pipe", "pipe", "ignore"], timeout: 30000, windowsHide: true });
      let reply = "";
      child.stdout.on("data", (chunk) => (reply += chunk));
      child.stdin.on("error", () => {});
      child.on("error", handleFailure);
      child.on("close", (exitCode) => {
        try {
          if (reply || exitCode === 0) return resolve(JSON.parse(reply || "{}"));
        } catch {}
        handleFailure();
      });
      child.stdin.end(JSON.stringify(payload));
    } catch {
      handleFailure();
    }
  });
}

