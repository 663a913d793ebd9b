#!/bin/sh
set -e
for file in $(git grep -l utcnow -- '*.py'); do
    sed -i -e 's/datetime\.datetime\.utcnow()/datetime.datetime.now(datetime.timezone.utc)/g' \
        -e 's/datetime\.utcnow()/datetime.now(timezone.utc)/g' \
        -e '/^from datetime import/{/timezone/!s/$/, timezone/}' "$file"
done
