//! Disk and memory follow the size of the change.
