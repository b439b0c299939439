"""Writes a bcryptprimitives.dll to the path given. Wine 8 has none, and Rust's extensions need it.

It holds no code. Its one export, ProcessPrng, is forwarded to a function that does the same.
"""

import struct
import sys
from pathlib import Path

BASE, SIZE = 0x1000, 0x200  # Of the one section in memory, and of it and the headers in the file.
EXPORT, TARGET, LIBRARY = BASE + 64, BASE + 96, BASE + 160

# The export directory, then its tables of addresses, names and ordinals, then the strings.
exports = struct.pack("<12x7I", LIBRARY, 1, 1, 1, BASE + 40, BASE + 44, BASE + 48)
exports += struct.pack("<IIH14x", TARGET, EXPORT, 0)
exports += struct.pack("32s64s", b"ProcessPrng", b"advapi32.SystemFunction036")
exports += b"bcryptprimitives.dll"

headers = struct.pack("<2s58xI", b"MZ", 64)
headers += struct.pack("<4sHH12xHH", b"PE", 0x8664, 1, 240, 0x2022)  # A DLL for x86-64.
headers += struct.pack("<H22xQII", 0x20B, 0x180000000, BASE, SIZE)
headers += struct.pack("<H6xH6xII4xHH36xI", 6, 6, 2 * BASE, SIZE, 3, 0x160, 16)
headers += struct.pack("<II120x", BASE, SIZE)  # An address within the exports is a forward.
headers += struct.pack("<8s4I12xI", b".edata", SIZE, BASE, SIZE, SIZE, 0x40000040)

Path(sys.argv[1]).write_bytes(headers.ljust(SIZE, b"\0") + exports.ljust(SIZE, b"\0"))
