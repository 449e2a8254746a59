"""Finds the `taskraft` binary."""

import os
import shutil
import sysconfig

from ._errors import BinaryNotFoundError


def find_binary() -> str:
    if named := os.environ.get("TASKRAFT_BIN"):
        if found := shutil.which(named):
            return found
        raise BinaryNotFoundError(f"TASKRAFT_BIN is {named!r}, which is not an executable file")
    # A service often runs an environment's Python without having that environment's scripts on its PATH.
    scripts = sysconfig.get_path("scripts")
    if found := shutil.which("taskraft", path=scripts) or shutil.which("taskraft"):
        return found
    raise BinaryNotFoundError(
        f"The taskraft binary is neither in {scripts} nor on the PATH. Install it, or set TASKRAFT_BIN to its path"
    )
