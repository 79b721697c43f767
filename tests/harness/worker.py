"""A worker on the virtual driver, run as the clients run theirs."""

from keeperhub_core._shared import submit_command
from keeperhub_core.machine import Worker, read_task


def submit(driver, operation, **options):
    command = submit_command(operation, now=driver.now.wall, timeout=1, **options)
    return read_task(driver.store.use(command).document)


class VirtualWorker:
    """Polls for as long as the driver runs. ``settings`` are the arguments of ``Core``."""

    def __init__(self, driver, **settings):
        self._driver, self._worker = driver, Worker()
        self.process = driver.process(**settings)
        self.outcomes = []
        self._poll()

    def _poll(self):
        self._driver.start(self.process, self.process.core.poll(self._worker), on_end=self._polled)

    def _polled(self, call):
        if isinstance(call.outcome, Exception):
            raise call.outcome
        if call.outcome:
            machine = self.process.core.work_on(self._worker, call.outcome)
            self._driver.start(self.process, machine, task_id=call.outcome, on_end=self._worked)
        self._poll()

    def _worked(self, call):
        if isinstance(call.outcome, Exception):
            raise call.outcome
        self.outcomes.append(call.outcome)
