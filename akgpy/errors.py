"""The two kinds of failure: the user's, and ours."""


class AkgError(Exception):
    """A mistake in what was handed to akgpy. The message says where, what, and what to do."""


class OverLimitError(AkgError):
    """A graph needs more memory than it may have."""


class CompilerBugError(RuntimeError):
    """A broken invariant inside akgpy, caught before it could give a wrong number."""
