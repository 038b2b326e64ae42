"""Real servers on loopback, and things to put in them, for the tests and the demo."""

from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
