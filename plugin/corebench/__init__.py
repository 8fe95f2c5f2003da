"""A per-core CPU benchmark for HTCondor workers."""

__version__ = "0.2.0"
PROGRAM = "condor_corebench"


class BadInput(Exception):
    """An argument or file that cannot be used. The message is for the user and names the cause."""


class Failure(Exception):
    """A sound request that could not be carried out. The message is for the user."""
