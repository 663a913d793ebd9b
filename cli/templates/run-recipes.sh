#!/bin/sh
# Runs the recipes in order. A model wrote them, so run them in a sandbox: as a campaign's `script`.
set -e

# recipe NUMBER [FILE]...: with files, only where one of them exists.
recipe() {
    script="$(dirname "$0")/$1"
    shift
    [ $# = 0 ] && set -- .
    for file; do
        if [ -e "$file" ]; then
            "$script"
            return
        fi
    done
}

