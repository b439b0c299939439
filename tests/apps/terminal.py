"""Runs a command in a real pseudo-terminal, and reads its screen through the emulator pyte."""

import contextlib
import os
import select
import struct
import subprocess
import sys
import time
from xml.sax.saxutils import escape

import pyte
import pytest

fcntl = pytest.importorskip("fcntl", reason="needs a pseudo-terminal")
termios = pytest.importorskip("termios", reason="needs a pseudo-terminal")

UP, DOWN, TAB, ENTER, ESC, CTRL_C, CTRL_D = "\x1b[A", "\x1b[B", "\t", "\r", "\x1b", "\x03", "\x04"

# It takes the terminal as its own, so that Ctrl-C and a hang-up are what they are for a user.
_LAUNCH = """
import fcntl, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
from sansio.runtimes.cli import main
sys.exit(main())
"""
_COLOURS = {
    "default": "#d8dee9",
    "red": "#f07178",
    "green": "#a3d977",
    "brown": "#ebcb8b",
    "blue": "#82aaff",
    "magenta": "#c792ea",
    "cyan": "#7fdbca",
    "black": "#7b8496",
}
_BACKGROUND = "#1c2029"


class _Screen(pyte.Screen):
    """Adds a scrollback, and faint text, which pyte lacks and is kept here as `blink`."""

    def __init__(self, columns, rows):
        super().__init__(columns, rows)
        self.scrollback = []

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()

    def row(self, y):
        line = self.buffer[y]
        return "".join(line[x].data for x in range(max(line, default=-1) + 1)).rstrip()

    def select_graphic_rendition(self, *codes, **options):
        if not {38, 48} & set(codes):
            codes = [5 if code == 2 else code for code in codes]
        super().select_graphic_rendition(*codes)


class Terminal:
    """`with Terminal("eca", "chat", ...) as terminal` runs `sansio` with those arguments."""

    def __init__(self, *args, cwd, columns=80, rows=24, env=None, stdout=None):
        self.screen = _Screen(columns, rows)
        self.raw = bytearray()
        self._stream = pyte.ByteStream(self.screen)
        self._master, slave = os.openpty()
        self.resize(columns, rows)
        unset = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR")
        inherited = {name: value for name, value in os.environ.items() if name not in unset}
        folders = {f"XDG_{name}_HOME": f"{cwd}/.{name.lower()}" for name in ("STATE", "CACHE")}
        self.process = subprocess.Popen(
            [sys.executable, "-c", _LAUNCH, *map(str, args)],
            stdin=slave,
            stdout=stdout or slave,
            stderr=slave,
            cwd=cwd,
            env={
                **inherited,
                "TERM": "xterm-256color",
                "PYTHONUTF8": "1",
                **folders,
                **(env or {}),
            },
            start_new_session=True,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.hang_up()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            self.process.wait()

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    @property
    def visible(self):
        return "\n".join(map(self.screen.row, range(self.screen.lines))).rstrip()

    @property
    def text(self):
        """The scrollback and the screen."""
        return "\n".join([*self.screen.scrollback, self.visible])

    @property
    def status(self):
        """The status bar, which is the line in reverse video from its first column."""
        rows = [y for y in range(self.screen.lines) if self.screen.buffer[y][0].reverse]
        return self.screen.row(rows[-1]) if rows else ""

    @property
    def idle(self):
        return bool(self.status) and not set("◐◓◑◒") & set(self.visible)

    def cell(self, word):
        """Return the first character of the last place on the screen that has this word."""
        y = max(y for y in range(self.screen.lines) if word in self.screen.row(y))
        return self.screen.buffer[y][self.screen.row(y).index(word)]

    def type(self, keys):
        os.write(self._master, keys.encode())

    def read(self, timeout):
        """Take in what has been written. Return False if that was nothing."""
        data = b""
        if select.select([self._master], [], [], timeout)[0]:
            with contextlib.suppress(OSError):  # The command has exited.
                data = os.read(self._master, 1 << 16)
        self.raw += data
        self._stream.feed(data)
        return bool(data)

    def until(self, wanted, timeout=40):
        """Wait for a text, or for a function to be true."""
        done = wanted if callable(wanted) else lambda: wanted in self.text
        deadline = time.monotonic() + timeout
        while self.read(0) or not done():
            over = self.process.poll() is not None
            if not self.read(0.05) and over and not done():
                deadline = 0
            assert time.monotonic() < deadline, f"no {wanted!r} in:\n{self.text[-5000:]}"

    def ready(self):
        self.until(lambda: self.status)
        return self

    def send(self, line, wanted):
        """Send a line, and wait until `wanted` is there once more and the turn is over."""
        before = self.text.count(wanted)
        self.type(line + ENTER)
        self.until(lambda: self.text.count(wanted) > before + (wanted in line) and self.idle)

    def wait(self):
        """Return the exit status."""
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def svg(self):
        """Draw the screen, down to its last line that has text."""
        rows, width, height, pad = len(self.visible.split("\n")), 8.4, 18, 14
        size = self.screen.columns * width + 2 * pad, rows * height + 2 * pad
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size[0]:g} {size[1]}" '
            f'width="{size[0]:g}" height="{size[1]}" font-size="14" '
            'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
            f'<rect width="100%" height="100%" rx="8" fill="{_BACKGROUND}"/>',
        ]
        for y in range(rows):
            line, top = self.screen.buffer[y], pad + y * height
            cells = [(pad + x * width, line[x]) for x in range(self.screen.columns)]
            if lit := [x for x, cell in cells if cell.reverse]:
                box = f'x="{lit[0]:g}" y="{top}" width="{len(lit) * width:g}" height="{height}"'
                parts.append(f'<rect {box} fill="{_COLOURS["default"]}"/>')
            runs = {}
            for x, cell in cells:
                if cell.data.strip():
                    runs.setdefault(_style(cell), []).append((f"{x:g}", cell.data[0]))
            for style, run in runs.items():
                places, letters = zip(*run, strict=True)
                place = f'x="{" ".join(places)}" y="{top + 14}"'
                parts.append(f"<text {place} {style}>{escape(''.join(letters))}</text>")
        return "\n".join([*parts, "</svg>\n"])


def _style(cell):
    colour = _COLOURS.get(cell.fg.removeprefix("bright"), _COLOURS["default"])
    return (
        f'fill="{_BACKGROUND if cell.reverse else colour}"'
        + ' font-weight="bold"' * cell.bold
        + ' font-style="italic"' * cell.italics
        + ' opacity="0.6"' * cell.blink
    )
