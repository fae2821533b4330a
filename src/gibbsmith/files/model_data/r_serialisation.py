"""Parsing of R's serialisation with rdata, extended by three types that rdata 1.1 rejects.

A saved workspace often has them, for example in the closures of a fitted `glm`. The format is
described in R Internals, section 1.8.
"""

from typing import Any

from rdata.parser import RObject, RObjectType, parse_data
from rdata.parser._parser import BYTECODE_SPECIAL_SET
from rdata.parser._xdr import ParserXDR

_TYPE_MASK = 0xFF  # the bits of an object's flags that hold its type
_MARKER_TYPES = (250, 252)  # the base namespace and the unbound value, which have no payload
_XDR_HEADERS = (b"X\n", b"RDX2\nX\n", b"RDX3\nX\n")


def parse_serialisation(content: bytes, is_workspace: bool) -> RObject:
    """Return the root object of the uncompressed `content`, with ALTREP vectors unexpanded.

    rdata's expansion of them truncates descending sequences, such as 5:1.
    """
    for header in _XDR_HEADERS:
        if content.startswith(header):
            body = memoryview(content)[len(header) :]
            parser = _WorkspaceParser(body, expand_altrep=False, altrep_constructor_dict={})
            root = parser.parse_all().object
            parser.check_complete()
            return root
    extension = ".rda" if is_workspace else ".rds"
    return parse_data(content, expand_altrep=False, extension=extension).object


class _WorkspaceParser(ParserXDR):
    """Presents a marker as NULL, and a raw vector as an S4 object, which also has no payload."""

    _pending_flags: int | None = None

    def parse_int(self) -> int:
        flags, self._pending_flags = self._pending_flags, None
        return super().parse_int() if flags is None else flags

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: int | None = None
    ) -> RObject:
        # In bytecode, the caller has already read the flags of these types.
        if info_int is None or RObjectType(info_int) not in BYTECODE_SPECIAL_SET:
            flags = self.parse_int()
            if flags in _MARKER_TYPES:
                flags = RObjectType.NILVALUE.value
            elif flags & _TYPE_MASK == RObjectType.RAW.value:
                self.parse_string(self.parse_int())
                flags = flags & ~_TYPE_MASK | RObjectType.S4.value
            self._pending_flags = flags
        return super().parse_R_object(reference_list, bytecode_rep_list, info_int)
