"""The exceptions that are meant for users."""

from __future__ import annotations


class FleetError(Exception):
    """An expected failure. The message names the cause and the fix, and holds no secret."""

    kind = "failed"  # code checks the kind. The message is only for people

    def reworded(self, message: str) -> FleetError:
        """The same failure with a new message. It is no longer retried."""
        return error_of(self.kind, message)


class OutOfReachError(FleetError):
    """This machine cannot reach a download source. The controller may be able to."""

    kind = "out_of_reach"


class OtherBytesError(FleetError):
    """The origin does not have the bytes that were asked for: they are gone, or others are in their place."""

    kind = "other_bytes"


class NoSpaceError(FleetError):
    """The disk is too small, wherever the bytes come from."""

    kind = "no_space"


def error_of(kind: str, message: str) -> FleetError:
    """The exception for a failure that has come from another process."""
    return next((each for each in (OutOfReachError, OtherBytesError, NoSpaceError) if each.kind == kind), FleetError)(
        message
    )
