"""A command on a real pseudo-terminal."""

import fcntl
import os
import re
import select
import struct
import termios

from tests.rig.programs import until


class Terminal:
    def __init__(self, agent, *words, **options):
        self._master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        streams = {"stdin": slave, "stdout": slave, "stderr": slave} | options
        self.process = agent.start(*words, **streams, start_new_session=True, preexec_fn=_take_terminal)
        os.close(slave)
        self.raw = b""

    @property
    def screen(self):
        while select.select([self._master], [], [], 0)[0]:
            try:
                self.raw += os.read(self._master, 65536)
            except OSError:
                break
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))

    def expect(self, text):
        until(lambda: text in self.screen or self.process.poll() is not None, 60)
        assert text in self.screen, self.screen

    def type(self, keys):
        os.write(self._master, keys.encode())

    def exit_code(self):
        until(lambda: self.screen is not None and self.process.poll() is not None, 60)
        return self.process.returncode


def _take_terminal():
    fcntl.ioctl(2, termios.TIOCSCTTY, 0)
