"""Desktop notification commands. The scripts are constant; text is passed in arguments or environment variables."""

import html

_APPLESCRIPT_LINES = "on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run"

# A toast requires the id of an installed application, so the script uses PowerShell's.
_POWERSHELL_SCRIPT = "; ".join(
    [
        "$ErrorActionPreference = 'Stop'",
        "$toasts = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, "
        "ContentType = WindowsRuntime]",
        "$xml = $toasts::GetTemplateContent('ToastText02')",
        "$lines = $xml.GetElementsByTagName('text')",
        "$null = $lines.Item(0).AppendChild($xml.CreateTextNode($env:AGENTOBS_ALERT_TITLE))",
        "$null = $lines.Item(1).AppendChild($xml.CreateTextNode($env:AGENTOBS_ALERT_TEXT))",
        r"$app = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe'",
        "$toasts::CreateToastNotifier($app).Show([Windows.UI.Notifications.ToastNotification]::new($xml))",
    ]
)


def build_command(platform: str, title: str, text: str) -> tuple[list[str], dict[str, str]]:
    """Return the argument list and additional environment variables that display `title` and `text` on `platform`."""
    if platform == "darwin":
        return ["osascript", *(part for line in _APPLESCRIPT_LINES for part in ("-e", line)), "--", title, text], {}
    if platform == "win32":
        environment_variables = {"AGENTOBS_ALERT_TITLE": title, "AGENTOBS_ALERT_TEXT": text}
        return ["powershell", "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL_SCRIPT], environment_variables
    # notify-send interprets backslash escapes in the body, and the notification server interprets markup.
    body = html.escape(text, quote=False).replace("\\", "\\\\")
    return ["notify-send", "--app-name=agentobs", "--", title, body], {}
