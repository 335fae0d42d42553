"""Detached process that drains the outbox, so an agent neither blocks on delivery nor has to stay alive for it."""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path
lazy import subprocess

import attrs

from agentobs._util import clock
from agentobs._util.config import WatchedFile
from agentobs._util.files import write_atomic
from agentobs.alerts import config, delivery
from agentobs.alerts.config import Target
from agentobs.alerts.outbox import ALERT_TTL_MS, Letter, Outbox
from agentobs.errors import ConfigError

CONFIG_ERROR_FILENAME = "problem"  # contains the error message while notify.json is invalid
_STARTUP_FILENAME = "starting"  # exists from a worker's launch until it first lists the outbox
_STARTUP_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.25
_SEND_INTERVAL_SECONDS = 1  # Slack accepts one message per second
_INITIAL_BACKOFF_MS = 2000
_MAX_BACKOFF_MS = 10 * clock.MINUTE_MS
_MAX_UNANSWERED_ATTEMPTS = 3  # each attempt without a response may have delivered a duplicate

_WORKER_PROGRAM = (
    "import sys; sys.path += sys.argv[3:]; from agentobs.alerts.worker import run_worker; run_worker(*sys.argv[1:3])"
)


def start_worker(outbox: Outbox, config_path: Path) -> None:
    """Start a worker for `outbox`, unless one is already running or starting."""
    with outbox.try_lock() as has_lock:
        if not has_lock:
            return
    startup_file = outbox.directory / _STARTUP_FILENAME
    with contextlib.suppress(FileNotFoundError):
        if abs(time.time() - startup_file.stat().st_mtime) > _STARTUP_TIMEOUT_SECONDS:
            startup_file.unlink()
    with contextlib.suppress(FileExistsError):
        startup_file.touch(0o600, exist_ok=False)
        _spawn_worker(str(outbox.directory), str(config_path))


def _spawn_worker(directory: str, config_path: str) -> None:
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        # `sys.executable` is not a Python interpreter, so run the worker in this process.
        threading.Thread(target=run_worker, args=(directory, config_path), daemon=True).start()
        return
    null_device = subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER_PROGRAM, directory, config_path, *map(os.path.abspath, sys.path)],
        stdin=null_device,
        stdout=null_device,
        stderr=null_device,
        cwd=directory,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    threading.Thread(target=process.wait, name="agentobs-alerts", daemon=True).start()


def run_worker(directory: str, config_path: str) -> None:
    """Deliver alerts from the outbox in `directory` to the targets in `config_path` until none is pending."""
    outbox = Outbox(Path(directory))
    delivery_worker = DeliveryWorker(outbox, Path(config_path))
    outbox.delete_file(_STARTUP_FILENAME)
    # Check again after unlocking: a publisher that found the lock held did not start another worker.
    while outbox.list_files(".waiting"):
        with outbox.try_lock() as has_lock:
            if not has_lock:
                return
            outbox.delete_expired()
            while delivery_worker.poll_outbox():
                time.sleep(_POLL_INTERVAL_SECONDS)


class DeliveryWorker:
    """Worker that delivers each target's alerts in order on a separate thread, so one target cannot block others."""

    def __init__(self, outbox: Outbox, config_path: Path) -> None:
        self.outbox = outbox
        self.threads_by_target: dict[str, threading.Thread] = {}
        self._config_file = WatchedFile(lambda: config_path, self._load_config)
        self._next_send_times: dict[str, float] = {}

    def poll_outbox(self) -> bool:
        """Start the deliveries that are due, and return whether any work remains."""
        self.threads_by_target = {
            target_id: thread for target_id, thread in self.threads_by_target.items() if thread.is_alive()
        }
        alert_config = self._config_file.get_value()
        targets = (
            {target.id: target for target in alert_config.resolve_targets() if target.enabled} if alert_config else {}
        )
        if alert_config:
            self._fan_out_alerts(list(targets.values()))
        pending_filenames, oldest_by_target = self.outbox.list_files(".waiting"), dict[str, str]()
        for filename in pending_filenames:
            oldest_by_target.setdefault(filename.split(".")[-2], filename)
        for target_id, filename in oldest_by_target.items():
            if target_id in self.threads_by_target or not (queued_alert := self.outbox.read_letter(filename)):
                continue
            if alert_config and target_id not in targets and queued_alert.target:
                self.outbox.delete_file(filename)
            elif clock.now_ms() - queued_alert.alert.at > ALERT_TTL_MS:
                self._record_failure(queued_alert)
            elif alert_config and queued_alert.target and self._is_due(queued_alert):
                arguments = queued_alert, targets[target_id], alert_config.timeout_ms / 1000
                self.threads_by_target[target_id] = threading.Thread(
                    target=self._deliver_alert, args=arguments, daemon=True
                )
                self.threads_by_target[target_id].start()
        return bool(pending_filenames or self.threads_by_target)

    def _load_config(self, config_path: Path) -> config.AlertConfig | None:
        """Load `config_path`, or record its error and return `None`, in which case alerts stay pending."""
        try:
            alert_config = config.load_config(config_path)
        except ConfigError as error:
            write_atomic(self.outbox.directory / CONFIG_ERROR_FILENAME, str(error))
            return None
        self.outbox.delete_file(CONFIG_ERROR_FILENAME)
        return alert_config

    def _fan_out_alerts(self, targets: list[Target]) -> None:
        for filename in self.outbox.list_files(".all.waiting"):
            if queued_alert := self.outbox.read_letter(filename):
                for target in targets:
                    if target.wants(queued_alert.alert.kind):
                        self.outbox.write_letter(Letter(queued_alert.alert, target.id))
                self.outbox.delete_file(filename)
                self.outbox.evict_excess()

    def _is_due(self, queued_alert: Letter) -> bool:
        return (queued_alert.due or 0) <= clock.now_ms() and self._next_send_times.get(
            queued_alert.target, 0
        ) <= time.monotonic()

    def _deliver_alert(self, queued_alert: Letter, target: Target, timeout_seconds: float) -> None:
        # Record the attempt before sending, so that a crash or a full disk cannot cause unlimited resends.
        backoff_ms = min(_INITIAL_BACKOFF_MS * 2**queued_alert.attempts, _MAX_BACKOFF_MS)
        self.outbox.write_letter(
            queued_alert := attrs.evolve(
                queued_alert, attempts=queued_alert.attempts + 1, due=clock.now_ms() + backoff_ms
            )
        )
        delivery_outcome = delivery.send_alert(queued_alert.alert, target, timeout_seconds * 2**queued_alert.unanswered)
        self._next_send_times[target.id] = time.monotonic() + _SEND_INTERVAL_SECONDS
        queued_alert = attrs.evolve(
            queued_alert,
            problem=delivery_outcome.problem,
            unanswered=queued_alert.unanswered + delivery_outcome.unanswered,
        )
        if delivery_outcome.ok:
            self.outbox.delete_file(queued_alert.name)
        elif delivery_outcome.retry_after is None or queued_alert.unanswered >= _MAX_UNANSWERED_ATTEMPTS:
            self._record_failure(queued_alert)
        else:
            self.outbox.write_letter(
                attrs.evolve(
                    queued_alert, due=clock.now_ms() + max(backoff_ms, round(delivery_outcome.retry_after * 1000))
                )
            )

    def _record_failure(self, queued_alert: Letter) -> None:
        self.outbox.delete_file(queued_alert.name)
        self.outbox.write_letter(
            attrs.evolve(queued_alert, due=None, problem=queued_alert.problem or "not sent within a day")
        )
