#!/bin/sh
# Runs the recipes in order. A model wrote them, so run them in a sandbox: as a campaign's `script`.
set -e
# shellcheck disable=SC2034 # the lines that are added below use it
here=$(dirname "$0")
