"""The command line, as a user runs it."""

import json
import subprocess
import sys


def command(*arguments):
    return [sys.executable, "-m", "streamreg", *map(str, arguments)]


def streamreg(*arguments, **options):
    """Asserts success."""
    done = subprocess.run(command(*arguments), capture_output=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done


def printed(*arguments, **options):
    return [json.loads(line) for line in streamreg(*arguments, **options).stdout.splitlines()]


def refusal(*arguments, **options):
    """Asserts a non-zero exit that ends in one line, with no traceback, and returns that line."""
    done = subprocess.run(command(*arguments), capture_output=True, timeout=300, **options)
    lines = done.stderr.decode().splitlines()
    assert done.returncode and lines[-1].startswith("streamreg: "), done.stderr.decode()
    assert b"Traceback" not in done.stderr
    return lines[-1]
