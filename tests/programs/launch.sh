#!/bin/sh
# A start script that replaces itself with its arguments.
exec "$@"
