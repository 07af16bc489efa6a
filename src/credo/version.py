"""The release, for what records or prints it."""

VERSION = "0.1.0"
