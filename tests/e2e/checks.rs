//! A check passes only if all of it passed.
