"""The commands' setting of the allocator, by the pages that the system has to map."""

import os
import platform
import subprocess
import sys

import pytest

LAYERS = """
import resource
from sonofit.cli.allocator import keep_freed_memory

def layer():
    return len([bytearray(2**23) for _ in range(8)])

keep_freed_memory()
layer()
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
layer()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def page_faults(**variables):
    others = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    return int(subprocess.check_output([sys.executable, "-c", LAYERS], env=others | variables))


@pytest.mark.quick
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is a setting of glibc")
def test_freed_memory_is_used_again_unless_the_user_has_set_the_allocator():
    assert 4 * page_faults() < page_faults(MALLOC_TRIM_THRESHOLD_="0")
